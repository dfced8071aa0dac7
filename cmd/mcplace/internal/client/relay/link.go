package relay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/mux"
	"github.com/mcplace/mcplace/internal/mcp/wire"
)

const (
	// handshakeTimeout bounds a repeated handshake.
	handshakeTimeout = 10 * time.Second
	// restoreTimeout is how long requests wait for subscriptions, whose servers may have to start.
	restoreTimeout = 3 * time.Second
)

// A link is one finding of the endpoint, with the legacy session there if there
// is one. But for shared, it does not change once it is in use.
type link struct {
	idPrefix string // sets the ids of the endpoint's requests apart from those on other links
	target   target
	session  string // the legacy session's id, or ""

	baseHeader    http.Header // for a request outside the session
	sessionHeader http.Header // for one in it; baseHeader until there is a session
	encodedHeader mux.Header  // sessionHeader, for shared

	shared sharedConn

	ctx    context.Context // ends when the link is replaced
	cancel context.CancelFunc
}

// sessionState is what a legacy client has set up, which each new session must be told.
type sessionState struct {
	initParams   wire.Object            // the params of initialize
	capabilities wire.Object            // the endpoint's
	level        wire.Object            // the params of the last logging/setLevel, or nil
	subscribed   map[string]wire.Object // the params of each resources/subscribe, by URI; nil before initialize
}

// initialized reports whether the client has made a legacy handshake.
func (s sessionState) initialized() bool { return s.subscribed != nil }

func (r *relay) newLink(to target, baseHeader http.Header) *link {
	number := r.linkCount.Add(1)
	l := &link{
		idPrefix:      strconv.FormatInt(number, 10) + ":",
		target:        to,
		baseHeader:    baseHeader,
		sessionHeader: baseHeader,
		encodedHeader: mux.NewHeader(baseHeader),
	}
	l.ctx, l.cancel = context.WithCancel(r.ctx)
	return l
}

// prefixID returns the id under which the client sees a request of the endpoint's.
// Each session counts from 1, and a late "yes" must not answer another's question.
func (l *link) prefixID(id []byte) []byte { return wire.Quote(l.idPrefix + string(id)) }

// unprefixID undoes prefixID, and reports whether the id is one of this link's.
func (l *link) unprefixID(prefixed []byte) ([]byte, bool) {
	id, ok := strings.CutPrefix(wire.Unquote(prefixed), l.idPrefix)
	return []byte(id), ok
}

// setSession puts l into the session that an answer to initialize begins.
func (l *link) setSession(got reply) {
	m, _ := wire.Parse(got.line)
	l.session = got.session
	l.sessionHeader = maps.Clone(l.baseHeader)
	l.sessionHeader.Set(wire.HeaderVersion, m.Body.Text("protocolVersion"))
	if l.session != "" {
		l.sessionHeader.Set(wire.HeaderSession, l.session)
	}
	l.encodedHeader = mux.NewHeader(l.sessionHeader)
}

// adoptSession makes the session of the client's own initialize the present one.
func (r *relay) adoptSession(on *link, initParams wire.Object, got reply) {
	if err := r.linkLock.Acquire(r.ctx, 1); err != nil {
		return // the relay has ended
	}
	defer r.linkLock.Release(1)
	m, _ := wire.Parse(got.line)
	r.mu.Lock()
	r.session = sessionState{initParams: initParams, capabilities: m.Body.Object("capabilities"), subscribed: map[string]wire.Object{}}
	r.mu.Unlock()
	l := r.newLink(on.target, on.baseHeader)
	l.setSession(got)
	stream := r.openStream(l)
	old := r.link.Swap(l)
	old.cancel()
	go r.forwardStream(l, stream)
}

// recordSetting notes a setting that the endpoint has accepted.
func (r *relay) recordSetting(c *call, got reply) {
	m, _ := wire.Parse(got.line)
	if m.Kind != wire.Result {
		return
	}
	params := c.Body.Without("_meta")
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.session.initialized() {
		return
	}
	switch c.Method {
	case "logging/setLevel":
		r.session.level = params
	case "resources/subscribe":
		r.session.subscribed[params.Text("uri")] = params
	case "resources/unsubscribe":
		delete(r.session.subscribed, params.Text("uri"))
	}
}

// copySession returns the session's state, to be read with no lock.
func (r *relay) copySession() sessionState {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.session
	s.subscribed = maps.Clone(s.subscribed)
	return s
}

// reconnect returns a newer link than failed, which is nil at first. Of many
// callers, one makes it. ctx bounds only the wait for another caller: the link is for all.
func (r *relay) reconnect(ctx context.Context, failed *link, urgent bool) (*link, error) {
	if err := r.linkLock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.linkLock.Release(1)
	if l := r.link.Load(); l != failed {
		return l, nil
	}
	l, err := r.findLink(urgent)
	if err != nil {
		return nil, err
	}
	s := r.copySession()
	var stream *response
	if s.initialized() {
		stream, err = r.restoreSession(l, s)
		if err != nil {
			l.cancel()
			return nil, err
		}
	}
	r.link.Store(l)
	if failed != nil {
		failed.cancel()
	}
	go r.forwardStream(l, stream)
	// Any list may have changed while there was no link.
	for _, list := range listKinds {
		if s.capabilities.Object(list).True("listChanged") {
			r.write(notification("notifications/"+list+"/list_changed", nil))
		}
	}
	return l, nil
}

// findLink asks the source for the endpoint, and returns a link to it that has no session.
func (r *relay) findLink(urgent bool) (*link, error) {
	endpoint, err := r.source.Find(r.ctx, urgent)
	if err != nil {
		return nil, err
	}
	u, err := url.Parse(endpoint.URL)
	if err != nil {
		return nil, err
	}
	header := http.Header{
		"Authorization": {"Bearer " + endpoint.Token.Reveal()},
		"Content-Type":  {"application/json"},
		"Accept":        {"application/json, text/event-stream"},
	}
	return r.newLink(target{URL: u, unchanged: endpoint.Unchanged}, header), nil
}

// listKinds are the lists that have a notification of change.
var listKinds = []string{"tools", "prompts", "resources"}

// restoreSession gives a new link a legacy session like the last, and returns its stream.
func (r *relay) restoreSession(l *link, s sessionState) (*response, error) {
	ctx, cancel := context.WithTimeout(l.ctx, handshakeTimeout)
	defer cancel()
	got, err := r.request(ctx, l, "initialize", s.initParams)
	if err != nil {
		return nil, fmt.Errorf("repeating the handshake: %w", err)
	}
	l.setSession(got)
	r.notify(l, notification("notifications/initialized", nil))
	stream := r.openStream(l)
	r.restoreSettings(l, s)
	return stream, nil
}

// restoreSettings repeats the log level and the subscriptions. It waits for them
// until restoreTimeout, and those that take longer go on by themselves.
func (r *relay) restoreSettings(l *link, s sessionState) {
	var wg sync.WaitGroup
	if s.level != nil {
		wg.Go(func() { _, _ = r.request(l.ctx, l, "logging/setLevel", s.level) }) // it was accepted before
	}
	for uri, params := range s.subscribed {
		wg.Go(func() { r.resubscribe(l, uri, params) })
	}
	restored, done := context.WithTimeout(l.ctx, restoreTimeout)
	go func() {
		defer done()
		wg.Wait()
	}()
	<-restored.Done()
}

// request sends a legacy request of the relay's own, which must succeed.
func (r *relay) request(ctx context.Context, l *link, method string, params wire.Object) (reply, error) {
	id := wire.Quote("mcplace " + method + " " + params.Text("uri"))
	line := wire.Message{Kind: wire.Request, ID: id, Method: method, Body: params}.JSON()
	got, err := r.post(ctx, l, l.sessionHeader, id, line, r.forwarder(l))
	if err != nil {
		return got, err
	}
	if m, _ := wire.Parse(got.line); m.Kind != wire.Result {
		return got, errors.New(m.Body.Text("message"))
	}
	return got, nil
}
