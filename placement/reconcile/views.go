package reconcile

import (
	"slices"
	"strings"
	"sync/atomic"

	"github.com/mcplace/mcplace/internal/syncmap"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// views is what the loop has published. A value in it is replaced and never
// changed, so readers take no lock. Writers hold the loop's, or planMu for
// revision, config, fleet and envs.
type views[C Conn] struct {
	revision atomic.Int64 // of the store, as far as it is placed; -1 before the first read
	closing  atomic.Bool
	config   atomic.Pointer[config.Config]
	// fleet is nil from a change of one machine until somebody asks for them all.
	fleet    atomic.Pointer[placement.Fleet]
	envs     syncmap.Map[string, config.Env] // by name
	sessions syncmap.Map[string, *View]
	slots    syncmap.Map[placement.Slot, *slotView]
	conns    syncmap.Map[placement.ID, *run[C]] // the latest run, from the end of Driver.Start to that of Conn.Stop
	calls    atomic.Int64                       // the sum of the runs'
}

// A View is what one session has at one moment. The loop never changes one, and
// nor may its readers. So while [Loop.View] returns the same pointer, whatever
// was derived from it still holds.
type View struct {
	// Session's Expires is as of when it was set.
	Session lease.Session
	// Placement has the session's instances, and one lease for each of its sites.
	Placement placement.Placement
}

// A slotView is the status of one slot's instances.
type slotView struct {
	instances []instanceView
	current   int // the index of slot.current, or -1
}

type instanceView struct {
	status Status
	run    runID
	// outgoing is set for a retired run, whose ID has another view in the slot.
	outgoing bool
	// calls is the run's, or nil. Calls change too often to be published.
	calls *atomic.Int64
}

func (s *state) viewOf(sl *slot) *slotView {
	v := &slotView{instances: make([]instanceView, len(sl.instances)), current: slices.Index(sl.instances, sl.current())}
	for i, u := range sl.instances {
		v.instances[i] = instanceView{status: s.status(u), run: u.run, outgoing: u.heir != nil}
	}
	return v
}

func (v *instanceView) load() Status {
	st := v.status
	if v.calls != nil {
		st.Calls = int(v.calls.Load())
	}
	return st
}

// publishSlot needs the lock.
func (l *Loop[C]) publishSlot(a publishSlot) {
	if a.view == nil {
		l.views.slots.Delete(a.slot)
		return
	}
	for i := range a.view.instances {
		v := &a.view.instances[i]
		if r := l.runs[v.run]; r != nil {
			v.calls = &r.calls
		}
	}
	l.views.slots.Store(a.slot, a.view)
}

// publishSession needs the lock.
func (l *Loop[C]) publishSession(a publishSession) {
	if a.view == nil {
		l.views.sessions.Delete(a.name)
	} else {
		l.views.sessions.Store(a.name, a.view)
	}
}

// publishEnv shows an environment that may have changed as the planner has it now. It needs planMu.
func (l *Loop[C]) publishEnv(name string) {
	if m := l.planner.machines.Named(name); m != nil {
		l.views.envs.Store(name, m.Env)
	} else {
		l.views.envs.Delete(name)
	}
}

// View returns what a live session has, or nil. After a change to the store,
// call [Loop.Sync] first. A holder that a [lease.Fencer] has shut out gets nil even
// before that. It takes no lock.
func (l *Loop[C]) View(session string) *View {
	v, _ := l.views.sessions.Load(session)
	if v != nil && l.fence != nil && l.fence.Fenced(v.Session) {
		return nil
	}
	return v
}

// Session returns a live session as the loop knows it. After a change to the
// store, call [Loop.Sync] first.
func (l *Loop[C]) Session(name string) (lease.Session, bool) {
	if v := l.View(name); v != nil {
		return v.Session, true
	}
	return lease.Session{}, false
}

// PlacementOf returns a session's instances, and one lease for each of its
// sites. It is false unless s's holder still has the session.
func (l *Loop[C]) PlacementOf(s lease.Session) (placement.Placement, bool) {
	v := l.View(s.Session)
	if v == nil || v.Session.Nonce != s.Nonce {
		return placement.Placement{}, false
	}
	p := v.Placement
	p.Instances = slices.Clone(p.Instances) // the caller may sort them
	return p, true
}

// Sessions returns the live sessions by name. Their Expires is as of when they were set.
func (l *Loop[C]) Sessions() []lease.Session {
	var all []lease.Session
	for _, v := range l.views.sessions.All() {
		all = append(all, v.Session)
	}
	slices.SortFunc(all, func(a, b lease.Session) int { return strings.Compare(a.Session, b.Session) })
	return all
}

// Instances returns the status of every instance that is wanted or still runs,
// in slot order. Each slot is as it was at one moment during the call.
func (l *Loop[C]) Instances() []Status {
	all := []Status{}
	for _, v := range l.views.slots.All() {
		for i := range v.instances {
			if !v.instances[i].outgoing {
				all = append(all, v.instances[i].load())
			}
		}
	}
	slices.SortFunc(all, func(a, b Status) int {
		if c := a.Instance.Compare(b.Instance.Slot); c != 0 {
			return c
		}
		return a.Instance.ID.Compare(b.Instance.ID)
	})
	return all
}

// Instance returns the status of the instance that takes a slot's calls, or
// that will. It is false if the slot is empty.
func (l *Loop[C]) Instance(slot placement.Slot) (Status, bool) {
	v, ok := l.views.slots.Load(slot)
	if !ok || v.current < 0 {
		return Status{}, false
	}
	return v.instances[v.current].load(), true
}

// Status returns the status of an instance. It is false unless that is wanted or still runs.
func (l *Loop[C]) Status(id placement.ID) (Status, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	u := l.state.instances[id]
	if u == nil {
		return Status{}, false
	}
	st := l.state.status(u)
	for _, old := range u.outgoing {
		st.Calls += old.calls
	}
	return st, true
}

// Calls returns how many calls hold a run now.
func (l *Loop[C]) Calls() int { return int(l.views.calls.Load()) }

// Conn returns an instance's connection if it has one. It starts nothing and
// holds off no stop: use [Loop.Acquire] to make a call.
func (l *Loop[C]) Conn(id placement.ID) (conn C, ok bool) {
	r, ok := l.views.conns.Load(id)
	if !ok {
		return conn, false
	}
	return r.conn, true
}

// Placement returns what should run. Leases wait to be placed while it is
// copied, and calls do not.
func (l *Loop[C]) Placement() placement.Placement {
	l.planMu.Lock()
	defer l.planMu.Unlock()
	return l.planner.table.Placement()
}

// Placed returns a slot's instance as [Loop.Placement] has it, without the cost of all others.
// Unlike a [Status], it lists even a large fleet in the reason why the instance has no place.
func (l *Loop[C]) Placed(slot placement.Slot) (placement.Instance, bool) {
	l.planMu.Lock()
	defer l.planMu.Unlock()
	in := l.planner.unabridged(slot)
	if in == nil {
		return placement.Instance{}, false
	}
	return *in, true
}

// Config returns the config and fleet in force.
func (l *Loop[C]) Config() (config.Config, placement.Fleet) {
	fleet := l.fleet()
	return *l.views.config.Load(), fleet
}

// OwnerConfig returns the config in force. Unlike [Loop.Config] it copies no fleet, and never waits.
func (l *Loop[C]) OwnerConfig() config.Config { return *l.views.config.Load() }

// Limits returns the limits of the config in force, with defaults filled in. Unlike
// [Loop.Config] it never waits.
func (l *Loop[C]) Limits() config.Limits { return l.views.config.Load().Limits.WithDefaults() }

func (l *Loop[C]) fleet() placement.Fleet {
	if fleet := l.views.fleet.Load(); fleet != nil {
		return *fleet
	}
	l.planMu.Lock()
	defer l.planMu.Unlock()
	fleet := l.planner.fleet()
	l.views.fleet.Store(&fleet)
	return fleet
}
