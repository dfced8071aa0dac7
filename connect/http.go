package connect

import (
	"cmp"
	"context"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"
	"golang.org/x/oauth2"
	"golang.org/x/sync/errgroup"

	"github.com/mcplace/mcplace/connect/internal/httplink"
	"github.com/mcplace/mcplace/connect/internal/launch"
	"github.com/mcplace/mcplace/connect/internal/netguard"
	"github.com/mcplace/mcplace/connect/internal/proc"
	"github.com/mcplace/mcplace/connect/internal/rpc"
	"github.com/mcplace/mcplace/internal/budget"
	"github.com/mcplace/mcplace/internal/mcp/wire"
	"github.com/mcplace/mcplace/placement"
)

const (
	// maxRestoreCalls bounds the requests at once that restore a session.
	maxRestoreCalls = 8
	// resubscribeTimeout is how long calls wait for a new session's subscriptions. The rest is made beside them.
	resubscribeTimeout = 3 * time.Second
)

// newNetwork returns the way to HTTP servers, through the proxy that the host's environment names.
func newNetwork(opts Options, host *launch.Host) *netguard.Network {
	env := func(name string) string {
		upper, _ := host.Getenv(name)
		lower, _ := host.Getenv(strings.ToLower(name))
		return cmp.Or(upper, lower)
	}
	proxy := httpproxy.Config{HTTPProxy: env("HTTP_PROXY"), HTTPSProxy: env("HTTPS_PROXY"), NoProxy: env("NO_PROXY")}
	return &netguard.Network{Lookup: opts.LookupHost, Dial: opts.DialContext, TLS: opts.TLS, Proxy: proxy.ProxyFunc()}
}

// attachHTTP gives c a link to an HTTP server. Nothing is sent yet. TokenSource may be nil.
func (k *Connector) attachHTTP(c *Conn, spec *placement.HTTP, tokenSource func() (oauth2.TokenSource, error)) *httplink.Link {
	cfg := c.linkConfig()
	cfg.Spec = spec
	cfg.Network = k.network
	cfg.Tokens = &k.tokens
	cfg.TokenSource = tokenSource
	link := httplink.New(c.client.ctx, cfg)
	c.client.link = link
	c.client.http = link
	return link
}

// linkConfig returns what an HTTP link needs of c itself.
func (c *Conn) linkConfig() httplink.Config {
	return httplink.Config{
		Inputs:     c.client.inputs,
		Calls:      c.client.calls,
		Log:        c.client.log,
		Conn:       httpConn{c},
		Handshaker: httpConn{c},
		Catalog:    c.catalog,
	}
}

// An httpConn is a connection as its HTTP link sees it: an [httplink.Conn] and
// an [httplink.Handshaker]. It keeps their methods out of the API of [Conn].
type httpConn struct{ conn *Conn }

func (h httpConn) Peer() *rpc.Peer { return h.conn.client.peer.Load() }

func (h httpConn) NewCall(peer *rpc.Peer, method string) *rpc.Call {
	return h.conn.client.newCall(peer, Request{Method: method}, nil, ownMeta())
}

func (h httpConn) MakeRoom(ctx context.Context, hold *budget.Hold, owner *rpc.Call, size int) error {
	return h.conn.client.makeRoom(ctx, hold, owner, size)
}

func (h httpConn) Receive(data []byte, hold *budget.Hold, owner *rpc.Call) error {
	return h.conn.receive(data, hold, owner)
}

// End ends the whole run, even for a fork: a link gives up only if the login is
// gone or the server has changed its era, and then so must all the others.
func (h httpConn) End(cause error) {
	h.conn.client.end(cause)
	if fork := h.conn.fork; fork != nil {
		fork.run.client.end(cause)
	}
}

// SessionLost cancels the server's open requests: an answer to one must not
// reach the next session under the same id.
func (h httpConn) SessionLost() { h.conn.serverRequests.cancelAll() }

func (h httpConn) Handshake(ctx context.Context, modern bool) error {
	if h.conn.unopened() {
		if err := proc.CheckRoomForUse(); err != nil {
			return err
		}
	}
	if h.conn.fork != nil {
		adopted := h.conn.prepareFork()
		if adopted {
			return nil
		}
	}
	return withoutDelivery(handshakeIn(ctx, h.conn.client, modern))
}

func (h httpConn) Restore(ctx context.Context, peer *rpc.Peer) {
	c := h.conn
	if !peer.Modern {
		h.restoreLegacy(ctx, peer)
	}
	changed := c.catalog.setServerInfo(peer)
	if changed {
		c.notifyCatalogChanged()
	}
	c.catalog.Invalidate()
}

// restoreLegacy gives a new legacy session the log level and subscriptions of the last.
func (h httpConn) restoreLegacy(ctx context.Context, peer *rpc.Peer) {
	client := h.conn.client
	var group errgroup.Group
	group.SetLimit(maxRestoreCalls)
	send := func(ctx context.Context, method, name, value string) error {
		// Not client.read, which would wait for the renewal that this is part of.
		call := client.newCall(peer, Request{Method: method}, wire.Object{}.Add(name, wire.Quote(value)), nil)
		_, err := client.roundTrip(ctx, call, 0)
		return err
	}
	if level := h.conn.logLevel.get(); level != "" {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, setLevelTimeout)
			defer cancel()
			return send(ctx, "logging/setLevel", "level", level)
		})
	}
	subscribeCtx, cancel := context.WithTimeout(ctx, resubscribeTimeout)
	defer cancel()
	subscriptions := h.conn.subscriptions
	for _, sub := range subscriptions.all() {
		group.Go(func() error {
			err := send(subscribeCtx, "resources/subscribe", "uri", sub.uri)
			if err != nil {
				go subscriptions.keepResubscribing(peer, sub)
			}
			return err
		})
	}
	err := group.Wait()
	if err != nil && !client.ended() {
		client.log.Line("error", []byte("restoring the session: "+withoutDelivery(err).Error()))
	}
}
