package relay

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/mcplace/mcplace/internal/backoff"
	"github.com/mcplace/mcplace/internal/mcp/wire"
)

const (
	// restartDelay is how long a client that only listens leaves it to others to bring the endpoint back.
	restartDelay = 10 * time.Second
	// reopenDelay is the wait before a session's stream that has ended is opened again.
	reopenDelay = 50 * time.Millisecond
)

var reconnectBackoff = backoff.Policy{Min: 50 * time.Millisecond, Max: time.Second}

// openStream returns a legacy session's GET stream, or the answer that it has none. Nil is a failure.
func (r *relay) openStream(l *link) *response {
	if l.session == "" {
		return nil
	}
	resp, err := r.conns.do(l.ctx, http.MethodGet, l.target, l.sessionHeader, nil)
	if err != nil {
		return nil
	}
	if !isStream(resp) && resp.status != http.StatusMethodNotAllowed {
		resp.close()
		return nil
	}
	return resp
}

// forwardStream passes on a session's stream, and replaces the link when the session is gone.
func (r *relay) forwardStream(l *link, stream *response) {
	if l.session == "" {
		return
	}
	for stream != nil {
		if !isStream(stream) {
			stream.close()
			return // the endpoint offers none
		}
		_, _ = readStream(stream, r.forwarder(l))
		stream.close()
		if !backoff.Sleep(l.ctx, reopenDelay) {
			return
		}
		stream = r.openStream(l)
	}
	_ = r.awaitReconnect(l.ctx, l) // no request waits, so there is none to fail
}

// awaitReconnect waits until a failed link is replaced, or ctx ends. It only looks
// for the endpoint, but for one urgent try after each restartDelay. It fails only
// with an [EndedError].
func (r *relay) awaitReconnect(ctx context.Context, failed *link) error {
	waitingSince := time.Now()
	warned := false
	for retry := 0; ; retry++ {
		if !reconnectBackoff.Wait(ctx, retry) {
			return nil
		}
		urgent := time.Since(waitingSince) > restartDelay
		_, err := r.reconnect(ctx, failed, urgent)
		if err == nil || errors.As(err, new(EndedError)) {
			return err
		}
		if !urgent {
			continue
		}
		if !warned && ctx.Err() == nil {
			r.warn("cannot reach the sidecar; retrying: %v", err)
			warned = true
		}
		waitingSince = time.Now()
	}
}

// listen keeps a modern subscriptions/listen open until the client cancels it.
func (r *relay) listen(c *call) []byte {
	var granted wire.Object // what the first acknowledgement granted; nil before it
	tries := 0              // since the last acknowledgement
	var try *relisten
	onMessage := func(m wire.Message, line []byte) {
		if m.Method != "notifications/subscriptions/acknowledged" {
			r.write(line)
			return
		}
		tries = 0
		if granted != nil {
			// The client has had its acknowledgement.
			regranted := m.Body.Object("notifications")
			r.notifyMissed(c, regranted)
			go try.keepAsking(notGranted(resourcesOf(granted), regranted))
			return
		}
		granted = m.Body.Object("notifications")
		r.write(line)
		c.watchesTools.Store(granted.True("toolsListChanged"))
	}
	for {
		if !backoff.Sleep(c.ctx, retryDelay(tries)) {
			return nil
		}
		tries++
		try = r.newRelisten(c)
		l := try.link
		got, err := r.post(try.ctx, l, r.header(l, c), c.ID, c.line, onMessage)
		try.cancel()
		switch {
		case len(granted) > 0:
			// A live subscription has ended, if only with the result that the endpoint sends when it shuts down.
			if err := r.awaitReconnect(c.ctx, l); err != nil {
				return failureResponse(c.Message, notSentError{err})
			}
		case err == nil:
			// It was refused, or granted nothing.
			return got.line
		case tries == maxTries:
			return failureResponse(c.Message, notSentError{err})
		default:
			if _, err := r.reconnect(c.ctx, l, true); err != nil {
				return failureResponse(c.Message, notSentError{err})
			}
		}
	}
}

// subscriptionTag returns the params that mark a notification as one of a listen.
func subscriptionTag(c *call) wire.Object {
	return wire.Object{}.Add("_meta", wire.Object{}.Add(wire.MetaSubscription, c.ID).JSON())
}

// notifyMissed says that all that a listen watches may have changed while it was down.
func (r *relay) notifyMissed(c *call, granted wire.Object) {
	tag := subscriptionTag(c)
	for _, list := range listKinds {
		if granted.True(list + "ListChanged") {
			r.write(notification("notifications/"+list+"/list_changed", tag))
		}
	}
	for _, uri := range resourcesOf(granted) {
		r.write(notification("notifications/resources/updated", slices.Clone(tag).Add("uri", wire.Quote(uri))))
	}
}
