package relay

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/internal/backoff"
	"github.com/mcplace/mcplace/internal/mcp/wire"
)

const (
	// maxTries bounds how often one request is sent.
	maxTries = 5
	// The wait before a retry starts at nothing, and grows by retryStep up to maxRetryDelay.
	retryStep     = 100 * time.Millisecond
	maxRetryDelay = 5 * time.Second
)

// cancelBackoff spaces the repeats of a cancellation.
var cancelBackoff = backoff.Policy{Min: 10 * time.Millisecond, Max: 5 * time.Second}

// retryDelay returns the wait after a number of retries that have failed.
func retryDelay(retries int) time.Duration {
	return min(time.Duration(retries)*retryStep, maxRetryDelay)
}

// A call is a request of the client's that is not answered yet.
type call struct {
	wire.Message
	line    []byte // the request as the client wrote it
	version string // "" in the legacy era

	ctx    context.Context // ends once the call is answered or given up
	cancel context.CancelFunc

	// [relay.send] stores sentOn and then loads cancelled, and [relay.cancelCall] does
	// the reverse. So either the request is not sent, or its cancellation follows it.
	cancelled atomic.Bool          // the client wants no answer
	sentOn    atomic.Pointer[link] // of the latest try; nil before the first

	watchesTools atomic.Bool // it is a listen that was granted the changes of tools
}

func (c *call) modern() bool { return c.version != "" }

// startCall runs a request beside the others, once what it must follow is through.
func (r *relay) startCall(m wire.Message, line []byte, answer func([]byte)) {
	c := &call{Message: m, line: line, version: modernVersion(m)}
	c.ctx, c.cancel = context.WithCancel(r.ctx)
	r.addCall(c)
	r.introduce(m)

	initDone := r.initDone
	var settingDone <-chan struct{}
	switch m.Method {
	case "initialize":
		r.initDone = c.ctx.Done()
	case "logging/setLevel", "resources/subscribe", "resources/unsubscribe":
		settingDone = r.settingDone
		r.settingDone = c.ctx.Done()
	}
	run := func(serve func(*call) []byte) {
		defer c.cancel() // lets the next in its chain go
		wait(initDone)
		wait(settingDone)
		line := serve(c)
		r.removeCall(c)
		if c.cancelled.Load() {
			line = nil
		}
		answer(line)
	}
	if m.Method == "subscriptions/listen" && c.modern() {
		go run(r.listen) // it has no end of its own, so the end of input does not wait for it
		return
	}
	r.inFlight.Add(1)
	r.workers.Go(func() {
		defer r.inFlight.Done()
		run(r.serve)
	})
}

// introduce gives the source the client's Hello, if m is the first request to have one. It
// joins the chain that all else follows, since a modern client's first request may be a list.
func (r *relay) introduce(m wire.Message) {
	if r.introduced {
		return
	}
	hello := helloOf(m)
	if hello == (Hello{}) {
		return
	}
	r.introduced = true
	previous := r.initDone
	done := make(chan struct{})
	r.initDone = done
	r.inFlight.Go(func() {
		defer close(done)
		r.source.Introduce(r.ctx, hello)
		wait(previous)
	})
}

func (r *relay) addCall(c *call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls[string(c.ID)] = c
}

// removeCall forgets c, but not a later call to which the client has given the same id.
func (r *relay) removeCall(c *call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls[string(c.ID)] == c {
		delete(r.calls, string(c.ID))
	}
}

// cancelCall ends a call, which then gets no answer. Only a legacy session needs to be told.
func (r *relay) cancelCall(m wire.Message, line []byte) {
	r.mu.Lock()
	c := r.calls[string(m.Body.Get("requestId"))]
	r.mu.Unlock()
	if c == nil || c.Method == "initialize" {
		return
	}
	alreadyCancelled := c.cancelled.Swap(true)
	if alreadyCancelled {
		return
	}
	l := c.sentOn.Load()
	inLegacySession := l != nil && l.session != "" && !c.modern()
	if !inLegacySession {
		c.cancel() // closes its connection, which says it all
		return
	}
	// The notification takes another connection, and may arrive before its
	// request. The endpoint then ignores it, so it is repeated until the call ends.
	go func() {
		for retry := 0; ; retry++ {
			r.notify(c.sentOn.Load(), line)
			if !cancelBackoff.Wait(c.ctx, retry) {
				return
			}
		}
	}()
}

// serve returns the answer to a call.
func (r *relay) serve(c *call) []byte {
	if line := r.answerAlertTool(c); line != nil {
		return line
	}
	got, l, err := r.send(c)
	if err == nil && headersRefused(c, got) {
		// A stdio client need not list before it calls, so the tool's mirrors may be unknown.
		if listErr := r.refreshMirrors(c); listErr == nil {
			got, l, err = r.send(c)
		}
	}
	if err != nil {
		return failureResponse(c.Message, err)
	}
	switch c.Method {
	case "initialize", "server/discover":
		return r.finishHandshake(c, l, got)
	case "logging/setLevel", "resources/subscribe", "resources/unsubscribe":
		r.recordSetting(c, got)
	case "tools/list":
		if c.modern() {
			r.observeMirrors(got)
		}
		return r.withAlertTool(c, got.line)
	}
	return got.line
}

// send sends a call until it is answered or may have acted.
func (r *relay) send(c *call) (reply, *link, error) {
	l := r.link.Load()
	for try := 1; ; try++ {
		c.sentOn.Store(l)
		if c.cancelled.Load() {
			return reply{}, l, notSentError{context.Canceled}
		}
		got, err := r.postCall(l, c)
		if err == nil && refusedAtShutdown(got) {
			err = notSentError{errors.New(wire.ShuttingDown)}
		}
		if err != nil && idempotent(c.Method) {
			err = notSentError{err} // as good as not sent
		}
		if !isNotSent(err) || try == maxTries {
			return got, l, err
		}
		if !backoff.Sleep(c.ctx, retryDelay(try-1)) {
			return got, l, err
		}
		l, err = r.reconnect(c.ctx, l, true)
		if err != nil {
			return reply{}, nil, notSentError{err}
		}
	}
}

// refusedAtShutdown reports whether a request reached a sidecar that had just begun to stop, and no server.
func refusedAtShutdown(got reply) bool {
	// This spares other answers the parse.
	const maxRefusal = 4 << 10
	if len(got.line) > maxRefusal || !bytes.Contains(got.line, []byte(wire.ShuttingDown)) {
		return false
	}
	m, _ := wire.Parse(got.line)
	notSent := m.Body.Object("_meta").Text(wire.MetaDelivery) == string(connect.NotSent)
	return m.Kind == wire.Error && notSent && strings.HasPrefix(m.Body.Text("message"), wire.ShuttingDown)
}

// idempotent reports whether a request cannot act, so that it may be sent twice.
func idempotent(method string) bool {
	switch method {
	case "initialize", "server/discover", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe",
		"tools/list", "prompts/list", "resources/list", "resources/templates/list":
		return true
	}
	return false
}

// header returns the HTTP headers of a call. They may be the link's own, and must not be changed.
func (r *relay) header(l *link, c *call) http.Header {
	switch {
	case !c.modern() && c.Method == "initialize":
		return l.baseHeader
	case !c.modern():
		return l.sessionHeader
	}
	var mirrors []wire.Mirror
	if c.Method == "tools/call" {
		r.mu.Lock()
		mirrors = r.mirrors[c.Body.Text("name")]
		r.mu.Unlock()
	}
	h := maps.Clone(l.baseHeader)
	h.Set(wire.HeaderVersion, c.version)
	wire.SetHeaders(h, c.Message, mirrors)
	return h
}

// observeMirrors notes which arguments of the listed tools go into headers.
func (r *relay) observeMirrors(got reply) {
	m, _ := wire.Parse(got.line)
	tools, _ := wire.ParseArray(m.Body.Get("tools"), wire.MaxValues) // an error has none
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, raw := range tools {
		tool, _ := wire.ParseObject(raw)
		r.mirrors[tool.Text("name")], _ = wire.Mirrors(tool.Object("inputSchema"))
	}
}

// headersRefused reports whether a modern tool call was refused because its headers do not mirror its arguments.
func headersRefused(c *call, got reply) bool {
	if got.status != http.StatusBadRequest || !c.modern() || c.Method != "tools/call" {
		return false
	}
	m, _ := wire.Parse(got.line)
	return wire.Code(m.Body) == wire.CodeHeaderMismatch
}

// refreshMirrors lists the tools on behalf of c, to learn their mirrors.
func (r *relay) refreshMirrors(c *call) error {
	meta := c.Body.Object("_meta").Without(wire.MetaProgress)
	m := wire.Message{Kind: wire.Request, ID: c.ID, Method: "tools/list", Body: wire.Object{}.Add("_meta", meta.JSON())}
	got, _, err := r.send(&call{Message: m, line: m.JSON(), version: c.version, ctx: c.ctx})
	r.observeMirrors(got)
	return err
}

// finishHandshake opens the legacy session that an answer begins, and adds the source's notice to it.
func (r *relay) finishHandshake(c *call, l *link, got reply) []byte {
	m, _ := wire.Parse(got.line)
	if m.Kind != wire.Result {
		return got.line
	}
	if c.Method == "initialize" {
		r.adoptSession(l, c.Body, got)
	}
	notice := r.source.Notice()
	if alert := r.alert(); alert != "" {
		notice = strings.TrimSpace("This holds while the tool " + AlertTool + " is listed. " + alert + "\n\n" + notice)
	}
	if notice == "" {
		return got.line
	}
	instructions := strings.TrimSpace(notice + "\n\n" + m.Body.Text("instructions"))
	m.Body = m.Body.With("instructions", wire.Quote(instructions))
	return m.JSON()
}
