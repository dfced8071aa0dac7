package connect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mcplace/mcplace/connect/internal/rpc"
	"github.com/mcplace/mcplace/internal/backoff"
	"github.com/mcplace/mcplace/internal/mcp/wire"
)

const (
	// maxSubscriptions bounds the resources that one connection watches.
	maxSubscriptions = 4096
	// listenAckTimeout bounds the wait for a modern server to acknowledge a subscription.
	listenAckTimeout = 10 * time.Second
)

// listenBackoff spaces the tries to open a subscriptions/listen again, or to subscribe again.
var listenBackoff = backoff.Policy{Min: time.Second, Max: time.Minute}

var errListenEnded = errors.New("the server ended the subscription")

// Subscribe calls updated with the params of each notifications/resources/updated
// for uri or a resource below it, until cancel is called or the connection
// ends. Updated must not block. Any error is a [*CallError].
func (c *Conn) Subscribe(ctx context.Context, uri string, updated func(params json.RawMessage)) (cancel func(), err error) {
	c.forks.noteUse()
	return c.subscriptions.watch(ctx, uri, &watcher{updated: updated})
}

// subscriptions lets any number of callers share one subscription to a resource.
type subscriptions struct {
	client  *client
	catalog *catalog
	// retries bounds the subscriptions that are made again at once, since thousands may
	// be due together. It is taken before a subscription's sem.
	retries *semaphore.Weighted

	// mu guards what follows, and each subscription's watchers. It is never held
	// during a request. Watchers are called under it, so none is after its cancel.
	mu    sync.Mutex
	byURI map[string]*subscription
	// cancelListListen ends the listen for changes of the lists, if there is one.
	cancelListListen func()
}

// A subscription is the server's promise to tell of one resource.
type subscription struct {
	uri      string
	watchers map[*watcher]struct{}

	// sem is a lock on unsubscribe, taken before subscriptions.mu. It is held
	// while the server is told of a change, so that it hears them in order.
	sem *semaphore.Weighted
	// unsubscribe is nil unless the server has been told.
	unsubscribe func()
}

// A watcher is one call of [Conn.Subscribe].
type watcher struct {
	updated func(params json.RawMessage)
}

func newSubscriptions(client *client, catalog *catalog) *subscriptions {
	return &subscriptions{client: client, catalog: catalog, retries: semaphore.NewWeighted(maxRestoreCalls), byURI: map[string]*subscription{}}
}

// watch adds w to the subscription to uri, which it makes if there is none.
func (s *subscriptions) watch(ctx context.Context, uri string, w *watcher) (cancel func(), err error) {
	sub := s.join(uri, w)
	if sub == nil {
		madeRoom := s.endUnwatched(ctx)
		if madeRoom {
			sub = s.join(uri, w)
		}
	}
	if sub == nil {
		return nil, &CallError{Delivery: NotSent, Err: fmt.Errorf("the server already has %d subscriptions", maxSubscriptions)}
	}
	if err := s.ensureSubscribed(ctx, sub); err != nil {
		s.leave(sub, w)
		go s.endIfUnwatched(sub)
		return nil, err
	}
	return sync.OnceFunc(func() {
		s.leave(sub, w)
		// On one stream, go-sdk's server takes the end of any listen for the end of
		// list notifications too. So there it goes on telling until room is needed.
		listensShareStream := s.client.peer.Load().Modern && !s.client.hasCallStreams()
		if !listensShareStream {
			go s.endIfUnwatched(sub)
		}
	}), nil
}

// join adds a watcher to a resource's subscription. It returns nil if there is no room for one more.
func (s *subscriptions) join(uri string, w *watcher) *subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	sub := s.byURI[uri]
	if sub == nil {
		if len(s.byURI) >= maxSubscriptions {
			return nil
		}
		sub = &subscription{uri: uri, watchers: map[*watcher]struct{}{}, sem: semaphore.NewWeighted(1)}
		s.byURI[uri] = sub
	}
	sub.watchers[w] = struct{}{}
	return sub
}

func (s *subscriptions) leave(sub *subscription, w *watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(sub.watchers, w)
}

func (s *subscriptions) isWatched(sub *subscription) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(sub.watchers) > 0
}

// all returns the subscriptions that there are.
func (s *subscriptions) all() []*subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.byURI))
}

// ensureSubscribed tells the server of sub, unless it has been told.
func (s *subscriptions) ensureSubscribed(ctx context.Context, sub *subscription) error {
	if err := sub.sem.Acquire(ctx, 1); err != nil {
		return &CallError{Delivery: NotSent, Err: context.Cause(ctx)}
	}
	defer sub.sem.Release(1)
	if sub.unsubscribe != nil {
		return nil
	}
	var err error
	if s.client.peer.Load().Modern {
		sub.unsubscribe, err = s.subscribeModern(ctx, sub.uri)
	} else {
		sub.unsubscribe, err = s.subscribeLegacy(ctx, sub.uri)
	}
	return err
}

func (s *subscriptions) subscribeLegacy(ctx context.Context, uri string) (unsubscribe func(), err error) {
	params := wire.Object{}.Add("uri", wire.Quote(uri))
	if _, err := s.client.read(ctx, "resources/subscribe", params); err != nil {
		return nil, err
	}
	return func() { _, _ = s.client.read(s.client.ctx, "resources/unsubscribe", params) }, nil
}

// keepResubscribing is for a subscription that the new session of peer has not
// taken. It tries until that does, or there is no more reason to.
func (s *subscriptions) keepResubscribing(peer *rpc.Peer, sub *subscription) {
	for failures := 0; ; failures++ {
		if !listenBackoff.Wait(s.client.ctx, failures) {
			return
		}
		if err := s.resubscribe(peer, sub); err == nil {
			return
		}
	}
}

// resubscribe does nothing if sub has ended, or a later session has been given it.
func (s *subscriptions) resubscribe(peer *rpc.Peer, sub *subscription) error {
	if err := s.retries.Acquire(s.client.ctx, 1); err != nil {
		return err
	}
	defer s.retries.Release(1)
	if err := sub.sem.Acquire(s.client.ctx, 1); err != nil {
		return err
	}
	defer sub.sem.Release(1)
	if sub.unsubscribe == nil || s.client.peer.Load() != peer {
		return nil
	}
	_, err := s.subscribeLegacy(s.client.ctx, sub.uri)
	return err
}

func (s *subscriptions) subscribeModern(ctx context.Context, uri string) (unsubscribe func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, listenAckTimeout)
	defer cancel()
	filter := wire.Object{}.Add("resourceSubscriptions", wire.Array([][]byte{wire.Quote(uri)}))
	unsubscribe, err = s.listen(ctx, filter)
	if err != nil {
		unsubscribe()
		return nil, err
	}
	return unsubscribe, nil
}

// endIfUnwatched tells the server that nobody watches, and then forgets the
// subscription, unless somebody has joined it meanwhile.
func (s *subscriptions) endIfUnwatched(sub *subscription) {
	_ = sub.sem.Acquire(context.Background(), 1) // fails only if its context ends
	defer sub.sem.Release(1)
	if s.isWatched(sub) {
		return
	}
	if sub.unsubscribe != nil {
		sub.unsubscribe()
		sub.unsubscribe = nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(sub.watchers) == 0 && s.byURI[sub.uri] == sub {
		delete(s.byURI, sub.uri)
	}
}

// endUnwatched makes room, and reports whether there was any to make.
func (s *subscriptions) endUnwatched(ctx context.Context) bool {
	var unwatched []*subscription
	s.mu.Lock()
	for _, sub := range s.byURI {
		if len(sub.watchers) == 0 {
			unwatched = append(unwatched, sub)
		}
	}
	s.mu.Unlock()
	if len(unwatched) == 0 {
		return false
	}
	for _, sub := range unwatched {
		s.endIfUnwatched(sub)
	}
	// The server may have stopped telling of its lists too.
	s.listenForListChanges(ctx)
	s.catalog.Invalidate()
	return true
}

// deliver passes the params of a notifications/resources/updated to its watchers.
func (s *subscriptions) deliver(params wire.Object) {
	uri := params.Text("uri")
	// The id of our listen means nothing to a watcher.
	meta := params.Object("_meta").Without(wire.MetaSubscription)
	if len(meta) > 0 {
		params = params.With("_meta", meta.JSON())
	} else {
		params = params.Without("_meta")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sub := range s.byURI {
		isBelow := strings.HasPrefix(uri, strings.TrimSuffix(sub.uri, "/")+"/")
		if uri != sub.uri && !isBelow {
			continue
		}
		for w := range sub.watchers {
			w.updated(params.JSON())
		}
	}
}

// listenForListChanges asks a modern server to announce changes to its lists.
// It takes the place of any earlier listen for them.
func (s *subscriptions) listenForListChanges(ctx context.Context) {
	peer := s.client.peer.Load()
	if !peer.Modern {
		return
	}
	var filter wire.Object
	for _, capability := range []string{"tools", "prompts", "resources"} {
		if peer.Capabilities.Object(capability).True("listChanged") {
			filter = filter.Add(capability+"ListChanged", []byte("true"))
		}
	}
	if len(filter) == 0 {
		return
	}
	s.mu.Lock()
	cancelEarlier := s.cancelListListen
	s.mu.Unlock()
	if cancelEarlier != nil {
		cancelEarlier()
	}
	cancel, _ := s.listen(ctx, filter) // it keeps trying
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancelListListen = cancel
}

// listen keeps a subscriptions/listen open until cancel is called, even if it returns
// an error. It returns when the first one is acknowledged or has failed, or when ctx ends.
func (s *subscriptions) listen(ctx context.Context, filter wire.Object) (cancel func(), err error) {
	listenCtx, cancel := context.WithCancel(s.client.ctx)
	first := make(chan error, 1)
	go s.keepListening(listenCtx, filter, func(outcome error) {
		select {
		case first <- outcome:
		default: // only the first is waited for
		}
	})
	select {
	case err = <-first:
	case <-ctx.Done():
		err = &CallError{Delivery: Sent, Err: context.Cause(ctx)}
	}
	return cancel, err
}

// keepListening opens one subscriptions/listen after another until ctx ends. It
// reports nil when one is acknowledged, and the cause when one ends.
func (s *subscriptions) keepListening(ctx context.Context, filter wire.Object, report func(error)) {
	failures := 0 // since the last acknowledgement
	reopened := false
	// The one notification that a listen's call gets is its acknowledgement, on this goroutine.
	req := Request{Method: "subscriptions/listen", Notify: func(string, json.RawMessage) {
		report(nil)
		failures = 0
		if reopened { // changes may have been missed
			s.catalog.markStale(func(l *list) bool { return filter.Has(l.kind.capability + "ListChanged") })
		}
	}}
	for {
		params := wire.Object{}.Add("notifications", filter.JSON())
		call := s.client.newCall(s.client.peer.Load(), req, params, ownMeta())
		_, err := s.client.roundTrip(ctx, call, 0)
		if err == nil {
			err = &CallError{Delivery: Answered, Err: errListenEnded}
		}
		report(err)
		if !listenBackoff.Wait(ctx, failures) {
			return
		}
		failures++
		reopened = true
	}
}
