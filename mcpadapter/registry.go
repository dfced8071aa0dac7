package mcpadapter

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/internal/notify"
	"github.com/mcplace/mcplace/internal/ready"
	"github.com/mcplace/mcplace/internal/serverkey"
	"github.com/mcplace/mcplace/internal/syncmap"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/mcpadapter/internal/forks"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/reconcile"
)

var errLeaseEnded = ready.ErrEnded

// A registry holds the endpoints that exist. It makes one at its first request,
// and closes it when the loop no longer has its lease or slot. Later requests
// find it with no lock.
type registry struct {
	ctx  context.Context // the parent of every endpoint's
	loop *reconcile.Loop[*connect.Conn]

	// mu is held to write sessions, direct and a session's endpoints, and guards
	// listeners. The loop is asked under it, so the event that ends a lease cannot
	// miss an endpoint that is being made. An endpoint's lock may be taken under it too.
	mu        sync.Mutex
	sessions  syncmap.Map[string, *session]          // by name; each has an endpoint at least
	direct    syncmap.Map[placement.Slot, *endpoint] // see InstanceHandler
	listeners map[topic]map[*session]struct{}
}

// A topic is something that several sessions can care about: a slot that they
// share, a server with all its slots, or a location. It has one of its fields.
type topic struct {
	slot     placement.Slot
	server   string // a key of [serverkey.Of]
	location lease.Location
}

// A session is what the endpoints of one holder share. An endpoint of
// InstanceHandler has one to itself, with no nonce and no endpoints.
type session struct {
	nonce     string
	endpoints atomic.Pointer[map[lease.Location]*endpoint] // the map is replaced, never changed
	topics    []topic                                      // guarded by registry.mu
	requests  atomic.Int64                                 // those in flight that count against limits.maxSessionCalls
	changed   notify.Broadcast                             // its views, or their servers' states, catalogs or verdicts, may have changed
}

func (s *session) allEndpoints() map[lease.Location]*endpoint {
	if all := s.endpoints.Load(); all != nil {
		return *all
	}
	return nil
}

func newRegistry(ctx context.Context, loop *reconcile.Loop[*connect.Conn]) *registry {
	return &registry{ctx: ctx, loop: loop, listeners: map[topic]map[*session]struct{}{}}
}

// forLease returns a lease's endpoint and view, or nil unless this holder leases the location.
func (r *registry) forLease(name, nonce string, at lease.Location) (*endpoint, view) {
	if s, ok := r.sessions.Load(name); ok && s.nonce == nonce {
		if ep := s.allEndpoints()[at]; ep != nil && ep.ctx.Err() == nil {
			return withView(ep)
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	views := &leaseViews{loop: r.loop, name: name, nonce: nonce, at: at}
	if _, leased := views.current(); !leased {
		return nil, view{}
	}
	s, ok := r.sessions.Load(name)
	if !ok || s.nonce != nonce {
		r.sessionChangedLocked(name) // a new holder's request may come before the loop's event
		s = &session{nonce: nonce}
		r.sessions.Store(name, s)
		r.listen(s, topicsOf(r.loop.View(name)))
	}
	ep := s.allEndpoints()[at]
	if ep == nil {
		ep = newEndpoint(r.ctx, s, views.current)
		endpoints := map[lease.Location]*endpoint{at: ep}
		maps.Copy(endpoints, s.allEndpoints())
		s.endpoints.Store(&endpoints)
	}
	return withView(ep)
}

// withView returns ep and its view, or nil if what it serves has just ended.
func withView(ep *endpoint) (*endpoint, view) {
	v, ok := ep.currentView()
	if !ok {
		return nil, view{}
	}
	return ep, v
}

// forSlot returns the endpoint and view of one slot alone, or nil if the slot is empty.
func (r *registry) forSlot(slot placement.Slot) (*endpoint, view) {
	if ep, ok := r.direct.Load(slot); ok && ep.ctx.Err() == nil {
		return withView(ep)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if _, placed := slotView(r.loop, slot); !placed {
		return nil, view{}
	}
	ep, ok := r.direct.Load(slot)
	if !ok {
		ep = newEndpoint(r.ctx, &session{}, func() (view, bool) { return slotView(r.loop, slot) })
		r.direct.Store(slot, ep)
		r.listen(ep.session, []topic{{slot: slot}, {server: serverkey.Of(slot)}, {location: slot.Location}})
	}
	return withView(ep)
}

// sessionChanged closes those of a session's endpoints whose lease has ended,
// and tells the others that it has changed.
func (r *registry) sessionChanged(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sessionChangedLocked(name)
}

func (r *registry) sessionChangedLocked(name string) {
	s, ok := r.sessions.Load(name)
	if !ok {
		return
	}
	endpoints := maps.Clone(s.allEndpoints())
	for at, ep := range endpoints {
		if _, leased := ep.currentView(); !leased {
			ep.cancel(errLeaseEnded)
			delete(endpoints, at)
		}
	}
	s.endpoints.Store(&endpoints)
	if len(endpoints) == 0 {
		r.sessions.Delete(name)
		r.listen(s, nil)
	} else {
		r.listen(s, topicsOf(r.loop.View(name)))
	}
	// This comes last, so it stands for any change of a new topic that s has missed.
	s.changed.Fire()
}

// allChanged makes up for the events from before the adapter began to follow the loop.
func (r *registry) allChanged() {
	for name := range r.sessions.All() {
		r.sessionChanged(name)
	}
	r.notifyAll()
}

// closeDirect closes a slot's own endpoint, unless the slot has been placed again.
func (r *registry) closeDirect(slot placement.Slot) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ep, ok := r.direct.Load(slot)
	if !ok {
		return
	}
	if _, placed := ep.currentView(); !placed {
		ep.cancel(reconcile.ErrNoInstance)
		r.direct.Delete(slot)
		r.listen(ep.session, nil)
	}
}

// topicsOf returns what a session cares about, beside the slots of its own.
func topicsOf(v *reconcile.View) []topic {
	if v == nil {
		return nil
	}
	topics := make([]topic, 0, len(v.Placement.Instances)+4) // with room for a few shared slots and locations
	for _, in := range v.Placement.Instances {
		topics = append(topics, topic{server: serverkey.Of(in.Slot)})
		if in.Session == "" {
			topics = append(topics, topic{slot: in.Slot})
		}
		if at := (topic{location: in.Location}); in.Location.Cwd != "" && !slices.Contains(topics, at) {
			topics = append(topics, at)
		}
	}
	return topics
}

// listen replaces a session's topics. It needs the lock.
func (r *registry) listen(s *session, topics []topic) {
	if slices.Equal(s.topics, topics) {
		return
	}
	for _, t := range s.topics {
		delete(r.listeners[t], s)
		if len(r.listeners[t]) == 0 {
			delete(r.listeners, t)
		}
	}
	s.topics = slices.Clone(topics) // with no room to spare
	for _, t := range topics {
		if r.listeners[t] == nil {
			r.listeners[t] = map[*session]struct{}{}
		}
		r.listeners[t][s] = struct{}{}
	}
}

// notifyChanged wakes those who use a slot, to look for changes.
func (r *registry) notifyChanged(slot placement.Slot) {
	if s, ok := r.sessions.Load(slot.Session); ok {
		s.changed.Fire()
	}
	r.notify(topic{slot: slot})
}

// notifyServer wakes those who use any slot of the server with this key, as [serverkey.Of] gives it.
func (r *registry) notifyServer(key string) { r.notify(topic{server: key}) }

// notifyLocation wakes those who have an instance in a location.
func (r *registry) notifyLocation(at lease.Location) { r.notify(topic{location: at}) }

func (r *registry) notify(t topic) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s := range r.listeners[t] {
		s.changed.Fire()
	}
}

// notifyAll wakes whatever waits at any endpoint.
func (r *registry) notifyAll() {
	for _, s := range r.sessions.All() {
		s.changed.Fire()
	}
	r.notifyDirect()
}

// notifyDirect wakes whatever waits at the endpoint of a slot alone.
func (r *registry) notifyDirect() {
	for _, ep := range r.direct.All() {
		ep.session.changed.Fire()
	}
}

// clientsOf returns a session's legacy clients that use a slot. A holder with no nonce stands for any.
func (r *registry) clientsOf(h forks.Holder, slot placement.Slot) []*client {
	s, ok := r.sessions.Load(h.Session)
	if !ok || h.Nonce != "" && h.Nonce != s.nonce {
		return nil
	}
	var clients []*client
	for _, ep := range s.allEndpoints() {
		v, _ := ep.currentView()
		if v.has(slot) {
			clients = append(clients, ep.allClients()...)
		}
	}
	return clients
}
