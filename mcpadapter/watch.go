package mcpadapter

import (
	"context"
	"errors"
	"time"

	"github.com/mcplace/mcplace/internal/mcp/wire"
	"github.com/mcplace/mcplace/mcpadapter/internal/catalog"
)

// debounceDelay gathers a burst of changes into one notification.
const debounceDelay = 20 * time.Millisecond

// A watcher is a long-lived stream: a legacy GET, or a modern subscriptions/listen.
type watcher struct {
	adapter  *Adapter
	endpoint *endpoint
	*outbox
	// updateListed is [digests.update] on the lists as the client knows them.
	updateListed func(catalog.Kind, digest) (changed bool)
	memo         digestMemo // only run uses it
	// stop ends a GET when a newer one takes its place. It is nil for a listen.
	stop context.CancelFunc
}

func newWatcher(a *Adapter, ep *endpoint, out *outbox, updateListed func(catalog.Kind, digest) bool) *watcher {
	return &watcher{adapter: a, endpoint: ep, outbox: out, updateListed: updateListed}
}

// run writes queued messages, and announces real changes of the lists, until ctx
// or the lease ends or a write fails.
func (w *watcher) run(ctx context.Context, send func(wire.Message) error) {
	// It waits for a change, then for the delay, then for its turn: two of the three are nil.
	changed := w.endpoint.session.changed.Next()
	var debounce <-chan time.Time
	var turn chan<- struct{}
	// The lists may have changed before the stream opened.
	if err := w.announceChanges(w.look(), send); err != nil {
		return
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.ready:
			if err := w.flush(send); err != nil {
				return
			}
		case <-changed:
			changed = nil
			debounce = time.After(debounceDelay)
		case <-debounce:
			debounce = nil
			turn = w.adapter.turns.take
		case turn <- struct{}{}:
			turn = nil
			changed = w.endpoint.session.changed.Next()
			var current *digests
			w.adapter.turns.use(func() { current = w.look() })
			if err := w.announceChanges(current, send); err != nil {
				return
			}
		}
	}
}

// look returns the digests of the lists as they are now, or nil if the lease has ended.
func (w *watcher) look() *digests {
	v, ok := w.endpoint.currentView()
	if !ok {
		return nil
	}
	return new(w.memo.current(w.adapter, v))
}

// announceChanges sends list_changed for each list that is not as the client knows it.
func (w *watcher) announceChanges(current *digests, send func(wire.Message) error) error {
	if current == nil {
		return errLeaseEnded
	}
	var failed error
	announced := "" // resources and templates follow each other, and share one notification
	for k := range catalog.NumKinds {
		changed := w.updateListed(k, current[k])
		if !changed || k.Capability() == announced {
			continue
		}
		announced = k.Capability()
		err := send(notification("notifications/"+announced+"/list_changed", nil))
		failed = errors.Join(failed, err)
	}
	return failed
}

func notification(method string, params wire.Object) wire.Message {
	return wire.Message{Kind: wire.Notification, Method: method, Body: params}
}

// belowLevel reports whether a notification is a log message under the level.
func belowLevel(level, method string, params wire.Object) bool {
	return method == "notifications/message" && wire.Severity(params.Text("level")) < wire.Severity(level)
}
