package relay

import (
	"context"
	"slices"
	"time"

	"github.com/mcplace/mcplace/internal/backoff"
	"github.com/mcplace/mcplace/internal/mcp/wire"
)

// resubscribeBackoff spaces the tries of a subscription that a new link has not taken,
// as when its server is down. The client was granted it, and will not ask again.
var resubscribeBackoff = backoff.Policy{Min: 250 * time.Millisecond, Max: time.Minute}

// resubscribe repeats a legacy subscription. If that fails, it goes on trying by itself.
func (r *relay) resubscribe(l *link, uri string, params wire.Object) {
	err := r.subscribe(l, uri, params)
	if err == nil || l.ctx.Err() != nil {
		return
	}
	r.warn("cannot subscribe to %s again; retrying: %v", uri, err)
	go r.keepSubscribing(l, uri)
}

// keepSubscribing tries until the endpoint agrees, the client unsubscribes or the link is replaced.
func (r *relay) keepSubscribing(l *link, uri string) {
	for retry := 0; resubscribeBackoff.Wait(l.ctx, retry); retry++ {
		r.mu.Lock()
		params, wanted := r.session.subscribed[uri]
		r.mu.Unlock()
		if !wanted {
			return
		}
		if err := r.subscribe(l, uri, params); err == nil {
			return
		}
	}
}

// subscribe is one try. If it succeeds, the client is told that it may have missed an update.
func (r *relay) subscribe(l *link, uri string, params wire.Object) error {
	if _, err := r.request(l.ctx, l, "resources/subscribe", params); err != nil {
		return err
	}
	r.write(notification("notifications/resources/updated", wire.Object{}.Add("uri", wire.Quote(uri))))
	return nil
}

// A relisten is one try of a modern client's listen. What the endpoint leaves out of it
// is asked for in further listens beside it, so that what was granted is not disturbed.
type relisten struct {
	relay *relay
	call  *call
	link  *link
	// ctx ends with the first of its listens that ends, and so do the others.
	ctx    context.Context
	cancel context.CancelFunc
}

func (r *relay) newRelisten(c *call) *relisten {
	ctx, cancel := context.WithCancel(c.ctx)
	return &relisten{relay: r, call: c, link: r.link.Load(), ctx: ctx, cancel: cancel}
}

// keepAsking tries until all of the resources have been granted, or the listen ends.
func (t *relisten) keepAsking(uris []string) {
	for retry := 0; len(uris) > 0 && resubscribeBackoff.Wait(t.ctx, retry); retry++ {
		granted := make(chan wire.Object, 1)
		go t.listenBeside(uris, granted)
		uris = notGranted(uris, <-granted)
	}
}

// listenBeside holds a listen for these resources, if any is granted. It sends what was, and closes granted.
func (t *relisten) listenBeside(uris []string, granted chan<- wire.Object) {
	defer close(granted)
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	var quoted [][]byte
	for _, uri := range uris {
		quoted = append(quoted, wire.Quote(uri))
	}
	// It has the id of the client's listen, by which its notifications are marked.
	request := t.call.Message
	request.Body = request.Body.With("notifications", wire.Object{}.Add("resourceSubscriptions", wire.Array(quoted)).JSON())

	r := t.relay
	held := false
	_, _ = r.post(ctx, t.link, r.header(t.link, t.call), request.ID, request.JSON(), func(m wire.Message, line []byte) {
		filter := m.Body.Object("notifications")
		switch {
		case m.Method != "notifications/subscriptions/acknowledged":
			r.write(line)
		case held:
			// Only the first acknowledgement counts.
		case len(resourcesOf(filter)) == 0:
			cancel()
		default:
			held = true
			r.notifyMissed(t.call, filter)
			granted <- filter
		}
	})
	if held {
		t.cancel()
	}
}

// resourcesOf returns the resources that the filter of a listen names.
func resourcesOf(filter wire.Object) []string {
	uris, _ := wire.ParseStrings(filter.Get("resourceSubscriptions"), wire.MaxValues) // it may name none
	return uris
}

// notGranted returns those of uris that filter lacks.
func notGranted(uris []string, filter wire.Object) []string {
	granted := resourcesOf(filter)
	return slices.DeleteFunc(slices.Clone(uris), func(uri string) bool { return slices.Contains(granted, uri) })
}
