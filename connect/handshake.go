package connect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mcplace/mcplace/internal/wire"
)

// probePatience is how long server/discover goes unanswered before initialize
// is sent as well. A server that is only slow to start then answers both.
const probePatience = 2 * time.Second

// A peer is what a handshake learned about the server.
type peer struct {
	version      string
	modern       bool
	capabilities wire.Object
	instructions string
	ignoredProbe bool
}

// A probeDeath is the end of a program that had only been sent server/discover.
type probeDeath struct{ error }

func (e probeDeath) Unwrap() error { return e.error }

// handshake finds the server's era and greets it. Without probe it tries the legacy one first.
func (c *Conn) handshake(ctx context.Context, probe bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type outcome struct {
		peer *peer
		err  error
	}
	launch := func(greet func(context.Context) (*peer, error)) chan outcome {
		done := make(chan outcome, 1)
		go func() {
			p, err := greet(ctx)
			done <- outcome{p, err}
		}()
		return done
	}

	var probed, initialized chan outcome
	var patience <-chan time.Time
	var initErr error
	if probe {
		probed, patience = launch(c.discover), time.After(min(probePatience, c.instance().Entry.StartTimeout/2))
	} else {
		initialized = launch(c.initialize)
	}
	for {
		select {
		case <-patience:
			initialized, patience = launch(c.initialize), nil
		case got := <-probed:
			switch probed = nil; {
			case got.err == nil && initialized == nil:
				c.peer.Store(got.peer)
				return nil
			case got.err == nil:
				// A slow starter that has been sent both. Initialize may have tied
				// it to the legacy era, so its answer to that decides.
				if legacy := <-initialized; legacy.err == nil {
					return c.confirm(ctx, legacy.peer)
				}
				c.peer.Store(got.peer)
				return nil
			case c.life.Err() != nil && !c.streams:
				return probeDeath{startError(got.err)}
			case initErr != nil:
				return initErr
			case initialized == nil:
				initialized, patience = launch(c.initialize), nil
			}
		case got := <-initialized:
			switch initialized, initErr = nil, got.err; {
			case got.err == nil:
				got.peer.ignoredProbe = probed != nil && len(probed) == 0
				return c.confirm(ctx, got.peer)
			case !probe && rpcCode(got.err) != 0:
				probe, probed = true, launch(c.discover)
			case probed == nil:
				return got.err
			}
		}
	}
}

func (c *Conn) discover(ctx context.Context) (*peer, error) {
	p := &peer{version: wire.Modern, modern: true}
	result, err := c.roundTrip(ctx, c.newCall(p, Request{Method: "server/discover"}, nil, c.ownMeta()), 0)
	if err != nil {
		return nil, err
	}
	var versions []string
	if json.Unmarshal(result.Get("supportedVersions"), &versions) != nil || !slices.Contains(versions, wire.Modern) {
		return nil, fmt.Errorf("the server speaks %q and mcplace %q", versions, wire.Versions)
	}
	return &peer{version: wire.Modern, modern: true, capabilities: result.Object("capabilities"), instructions: result.Text("instructions")}, nil
}

func (c *Conn) initialize(ctx context.Context) (*peer, error) {
	// A question must be traceable to its session: by the stream it comes on, or
	// because there is only one.
	var capabilities wire.Object
	if c.exclusive() || c.streams {
		capabilities = askable
	}
	if len(c.roots) > 0 {
		capabilities = capabilities.With("roots", []byte("{}"))
	}
	params := wire.Object{}.Add("protocolVersion", wire.Quote(wire.Legacy)).Add("capabilities", capabilities.JSON()).Add("clientInfo", wire.Implementation())
	result, err := c.roundTrip(ctx, c.newCall(&peer{}, Request{Method: "initialize"}, params, nil), 0)
	if err != nil {
		return nil, err
	}
	p := &peer{version: result.Text("protocolVersion"), capabilities: result.Object("capabilities"), instructions: result.Text("instructions")}
	if !wire.IsLegacy(p.version) {
		return nil, fmt.Errorf("the server speaks protocol version %q and mcplace %q", p.version, wire.Versions)
	}
	return p, nil
}

// confirm completes a legacy handshake.
func (c *Conn) confirm(ctx context.Context, p *peer) error {
	c.peer.Store(p)
	return c.link.send(ctx, wire.Message{Kind: wire.Notification, Method: "notifications/initialized"})
}

// askable declares every kind of question that can be relayed. The handshake
// comes before any client is known; one that cannot answer refuses the question.
var askable = wire.Object{}.Add("elicitation", []byte(`{"form":{},"url":{}}`)).Add("sampling", []byte(`{}`))

// ownMeta is the _meta of requests that are not a client's.
func (c *Conn) ownMeta() wire.Object {
	return wire.Object{}.Add(wire.MetaClientInfo, wire.Implementation()).Add(wire.MetaCapabilities, askable.JSON())
}

// logLevel is the level that a legacy server was last set to.
type logLevel struct {
	mu    sync.Mutex
	peer  *peer
	level string
}

// lowerLevel makes a legacy server log at least what the request asks for. The
// level belongs to the connection, so it only ever falls; callers filter.
func (c *Conn) lowerLevel(ctx context.Context, method string, params, meta wire.Object) error {
	level := meta.Text(wire.MetaLogLevel)
	if method == "logging/setLevel" {
		level = params.Text("level")
	}
	p := c.peer.Load()
	if wire.Severity(level) < 0 || p.modern || !p.capabilities.Has("logging") {
		return nil
	}
	c.level.mu.Lock()
	low := c.level.peer == p && wire.Severity(c.level.level) <= wire.Severity(level)
	if !low {
		c.level.peer, c.level.level = p, level
	}
	c.level.mu.Unlock()
	if low {
		return nil
	}
	// A server that refuses or ignores this can still take the call.
	bounded, cancel := context.WithTimeout(ctx, probePatience)
	defer cancel()
	if _, err := c.read(bounded, "logging/setLevel", wire.Object{}.Add("level", wire.Quote(level))); errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
