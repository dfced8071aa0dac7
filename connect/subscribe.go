package connect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/mcplace/mcplace/internal/wire"
)

// maxSubscriptions bounds the resources that one connection watches.
const maxSubscriptions = 4096

// subscriptions lets any number of callers share one subscription to a resource.
type subscriptions struct {
	// turn is held while the server is told of a change, so that it hears them in order.
	turn sync.Mutex

	mu    sync.Mutex
	byURI map[string]*subscription
}

type subscription struct {
	watchers map[*func(json.RawMessage)]struct{}
	end      func() // nil if the server is not told
}

// Subscribe calls updated with the params of each notifications/resources/updated
// for uri or a resource below it, until cancel is called or the connection
// ends. Updated must not block. Any error is a [*CallError].
func (c *Conn) Subscribe(ctx context.Context, uri string, updated func(params json.RawMessage)) (cancel func(), err error) {
	s := &c.subs
	s.turn.Lock()
	defer s.turn.Unlock()
	s.mu.Lock()
	sub, known := s.byURI[uri]
	if !known && len(s.byURI) >= maxSubscriptions {
		s.mu.Unlock()
		return nil, &CallError{Delivery: NotSent, Err: fmt.Errorf("the server already has %d subscriptions", maxSubscriptions)}
	}
	if !known {
		if sub = (&subscription{watchers: map[*func(json.RawMessage)]struct{}{}}); s.byURI == nil {
			s.byURI = map[string]*subscription{}
		}
		s.byURI[uri] = sub
	}
	sub.watchers[&updated] = struct{}{}
	s.mu.Unlock()

	if !known {
		if sub.end, err = c.subscribe(ctx, uri); err != nil {
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.byURI, uri)
			return nil, err
		}
	}
	return sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(sub.watchers, &updated)
		go s.endIfUnwatched(uri, sub)
	}), nil
}

func (s *subscriptions) endIfUnwatched(uri string, sub *subscription) {
	s.turn.Lock()
	defer s.turn.Unlock()
	s.mu.Lock()
	last := s.byURI[uri] == sub && len(sub.watchers) == 0 && sub.end != nil
	if last {
		delete(s.byURI, uri)
	}
	s.mu.Unlock()
	if last {
		sub.end()
	}
}

func (s *subscriptions) deliver(params wire.Object) {
	uri := params.Text("uri")
	if meta := params.Object("_meta").Without(wire.MetaSubscription); len(meta) > 0 {
		params = params.With("_meta", meta.JSON())
	} else {
		params = params.Without("_meta")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for watched, sub := range s.byURI {
		if uri == watched || strings.HasPrefix(uri, strings.TrimSuffix(watched, "/")+"/") {
			for updated := range sub.watchers {
				(*updated)(params.JSON())
			}
		}
	}
}

func (c *Conn) subscribe(ctx context.Context, uri string) (end func(), err error) {
	if !c.peer.Load().modern {
		params := wire.Object{}.Add("uri", wire.Quote(uri))
		_, err := c.read(ctx, "resources/subscribe", params)
		return func() { _, _ = c.read(c.life, "resources/unsubscribe", params) }, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	end, err = c.listen(ctx, wire.Object{}.Add("resourceSubscriptions", wire.Array([][]byte{wire.Quote(uri)})))
	if err != nil {
		end()
	} else if !c.streams {
		// On one stream, go-sdk's server takes the end of any listen for the end
		// of list notifications too. So the server goes on telling, and we drop it.
		return nil, nil
	}
	return end, err
}

// listenForChanges asks a modern server to announce changes to its lists.
func (c *Conn) listenForChanges(ctx context.Context) {
	p := c.peer.Load()
	var filter wire.Object
	for _, list := range []string{"tools", "prompts", "resources"} {
		if p.modern && p.capabilities.Object(list).True("listChanged") {
			filter = filter.Add(list+"ListChanged", []byte("true"))
		}
	}
	if len(filter) > 0 {
		_, _ = c.listen(ctx, filter) // it keeps trying
	}
}

// listen keeps a subscriptions/listen open until end is called. It returns
// when the first one is acknowledged or has failed, or when ctx ends.
func (c *Conn) listen(ctx context.Context, filter wire.Object) (end func(), err error) {
	life, end := context.WithCancel(c.life)
	first := make(chan error, 1)
	report := func(err error) {
		select {
		case first <- err:
		default:
		}
	}
	go func() {
		for delay, again := time.Second, false; ; delay, again = min(2*delay, time.Minute), true {
			req := Request{Method: "subscriptions/listen", Notify: func(string, json.RawMessage) {
				report(nil)
				if delay = time.Second; again { // changes may have been missed
					c.markStale(func(k listKind) bool { return filter.Has(k.capability + "ListChanged") })
				}
			}}
			_, err := c.roundTrip(life, c.newCall(c.peer.Load(), req, wire.Object{}.Add("notifications", filter.JSON()), c.ownMeta()), 0)
			if err == nil {
				err = &CallError{Delivery: Answered, Err: errors.New("the server ended the subscription")}
			}
			report(err)
			select {
			case <-life.Done():
				return
			case <-time.After(delay):
			}
		}
	}()
	select {
	case err = <-first:
	case <-ctx.Done():
		err = &CallError{Delivery: Sent, Err: context.Cause(ctx)}
	}
	return end, err
}
