package reconcile

import (
	"cmp"
	"iter"
	"maps"
	"slices"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
	"github.com/mcplace/mcplace/placement/internal/fleet"
)

// batchSize is about how many slots, sessions and machines one step is told of.
// A call waits for no more than one such step.
const batchSize = 24

// A planner knows what should run. It turns each change of its inputs into a
// plan, whose batches tell the state of it. Those must all be applied before the
// next change. Like the state it is pure.
type planner struct {
	home     string
	config   config.Config
	machines *fleet.Index
	// offline has, by name, the revision of each environment whose probe says that it is.
	offline   map[string]string
	table     *placement.Table
	sessions  map[string]*View
	batchSize int
}

// A plan is one change. Its batches are made as they are taken.
type plan struct {
	// envs names the environments that are not as they were.
	envs    []string
	batches iter.Seq[placed]
}

func newPlanner(home string) *planner {
	table := placement.NewTable(config.Config{}, placement.Fleet{Home: home})
	table.Brief = true
	return &planner{
		home:      home,
		machines:  fleet.New(),
		offline:   map[string]string{},
		table:     table,
		sessions:  map[string]*View{},
		batchSize: batchSize,
	}
}

// fleet returns the whole fleet, at the cost of a copy.
func (p *planner) fleet() placement.Fleet {
	f := placement.Fleet{Home: p.home}
	machines := p.machines.Machines()
	f.Envs = slices.Grow(f.Envs, len(machines))
	for _, m := range machines {
		f.Envs = append(f.Envs, m.Env)
		if _, offline := p.offline[m.Name]; offline {
			f.Offline = append(f.Offline, m.Name)
		}
	}
	return f
}

// configure sets the config and the fleet.
func (p *planner) configure(cfg config.Config, envs config.Envs) plan {
	p.config = cfg
	changed := names(p.machines.Set(envs, slices.Collect(maps.Keys(p.offline))))
	for _, name := range p.reprobed(changed) {
		p.machines.SetOffline(name, false)
	}
	f := placement.Fleet{Home: p.home, Envs: envs, Offline: slices.Collect(maps.Keys(p.offline))}
	return p.plan(configChanged, changed, p.table.Update(cfg, f), nil)
}

// setEnv adds or replaces one environment.
func (p *planner) setEnv(env config.Env) plan {
	return p.envsChanged(p.machines.Put(env), p.table.SetEnv(env))
}

func (p *planner) removeEnv(name string) plan {
	return p.envsChanged(p.machines.Remove(name), p.table.RemoveEnv(name))
}

func (p *planner) envsChanged(change fleet.Change, delta placement.Delta) plan {
	changed := names(change)
	deltas := []placement.Delta{delta}
	for _, name := range p.reprobed(changed) {
		p.machines.SetOffline(name, false)
		deltas = append(deltas, p.table.SetOffline(name, false))
	}
	return p.plan(configChanged, changed, merge(deltas), nil)
}

// reprobed returns those of the changed environments that were offline, and are
// gone or reached in another way now. They get a new probe or none, so they no
// longer count as offline. All behind them have a new route, and are among changed too.
func (p *planner) reprobed(changed []string) (names []string) {
	for _, name := range changed {
		revision, offline := p.offline[name]
		m := p.machines.Named(name)
		if offline && (m == nil || m.Revision != revision) {
			delete(p.offline, name)
			names = append(names, name)
		}
	}
	return names
}

// setOffline changes the state of one of the fleet's environments.
func (p *planner) setOffline(name string, offline bool) plan {
	if offline {
		p.offline[name] = p.machines.Named(name).Revision
	} else {
		delete(p.offline, name)
	}
	changed := names(p.machines.SetOffline(name, offline))
	return p.plan(configChanged, changed, p.table.SetOffline(name, offline), nil)
}

// merge returns what several changes have touched in all.
func merge(deltas []placement.Delta) placement.Delta {
	var all placement.Delta
	for _, delta := range deltas {
		all.Slots = append(all.Slots, delta.Slots...)
		all.Sessions = append(all.Sessions, delta.Sessions...)
	}
	slices.SortFunc(all.Slots, placement.Slot.Compare)
	slices.Sort(all.Sessions)
	return placement.Delta{Slots: slices.Compact(all.Slots), Sessions: slices.Compact(all.Sessions)}
}

// names returns those of the machines that have gone, come or changed.
func names(change fleet.Change) []string {
	var names []string
	for _, m := range slices.Concat(change.Removed, change.Added) {
		names = append(names, m.Name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// lease takes news from the lease store. All of it reaches the table before the
// first batch, so that a shared instance survives losing one user and gaining another.
func (p *planner) lease(update lease.Update) plan {
	var deltas []placement.Delta
	news := make(map[string]*lease.Session, len(update.Sessions)) // nil for one that has ended
	for i := range update.Sessions {
		s := &update.Sessions[i]
		news[s.Session] = s
		deltas = append(deltas, p.table.Lease(s.Session, s.Leases(), s.Work))
	}
	ended := update.Ended
	if update.Full { // it ends all that it does not list
		ended = slices.Sorted(maps.Keys(p.sessions))
	}
	for _, name := range ended {
		if _, decided := news[name]; !decided && p.sessions[name] != nil {
			news[name] = nil
			deltas = append(deltas, p.table.Lease(name, nil, nil))
		}
	}
	all := merge(deltas)

	// Sessions start their servers in the order in which they were leased.
	rank := func(name string) int64 {
		if s := news[name]; s != nil {
			return s.Revision
		}
		return 0
	}
	slices.SortStableFunc(all.Sessions, func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
	return p.plan(leasesChanged, nil, all, news)
}

// plan cuts a change into steps, in an order that leaves every session whole
// in between: a shared slot is there before the first view that has it, and goes
// after the last.
func (p *planner) plan(why cause, machines []string, delta placement.Delta, news map[string]*lease.Session) plan {
	batches := func(yield func(placed) bool) {
		b := batcher{next: placed{cause: why}, size: p.batchSize, yield: yield}
		for _, name := range machines {
			b.next.machines = append(b.next.machines, machineChange{name: name, machine: p.machines.Named(name)})
			b.cut()
		}

		var vacated []slotChange
		for _, key := range slotsOf(delta.Slots, "") {
			change := p.slot(key)
			if change.in == nil {
				vacated = append(vacated, change)
				continue
			}
			b.next.slots = append(b.next.slots, change)
			b.cut()
		}
		for _, name := range delta.Sessions {
			b.next.sessions = append(b.next.sessions, p.session(name, news))
			for _, key := range slotsOf(delta.Slots, name) {
				b.next.slots = append(b.next.slots, p.slot(key))
			}
			b.cut()
		}
		for _, change := range vacated {
			b.next.slots = append(b.next.slots, change)
			b.cut()
		}

		for _, name := range machines {
			b.next.recheck = append(b.next.recheck, name)
			b.cut()
		}
		b.flush()
	}
	return plan{envs: machines, batches: batches}
}

// slotsOf returns those of the sorted slots that belong to a session, or with no name the shared ones.
func slotsOf(sorted []placement.Slot, session string) []placement.Slot {
	from, _ := slices.BinarySearchFunc(sorted, session, func(s placement.Slot, name string) int { return cmp.Compare(s.Session, name) })
	to := from
	for to < len(sorted) && sorted[to].Session == session {
		to++
	}
	return sorted[from:to]
}

func (p *planner) slot(key placement.Slot) slotChange {
	in, leased := p.table.Instance(key)
	return slotChange{key: key, in: in, leased: leased}
}

// unabridged returns a slot's instance, or nil, with the reason that the whole placement has.
func (p *planner) unabridged(key placement.Slot) *placement.Instance {
	p.table.Brief = false // only for this read
	in, _ := p.table.Instance(key)
	p.table.Brief = true
	return in
}

// session makes a session's next view.
func (p *planner) session(name string, news map[string]*lease.Session) sessionChange {
	s, isNews := news[name]
	if isNews && s == nil {
		delete(p.sessions, name)
		return sessionChange{name: name, view: nil}
	}
	if !isNews {
		s = &p.sessions[name].Session
	}
	view := &View{Session: *s, Placement: p.table.Session(name)}
	p.sessions[name] = view
	return sessionChange{name: name, view: view}
}

// A batcher collects a batch, and yields it when it is full.
type batcher struct {
	next  placed
	size  int
	yield func(placed) bool // nil once it has returned false
}

// cut is called wherever a batch may end.
func (b *batcher) cut() {
	if len(b.next.machines)+len(b.next.sessions)+len(b.next.slots)+len(b.next.recheck) >= b.size {
		b.next.more = true
		b.flush()
	}
}

func (b *batcher) flush() {
	if b.yield != nil {
		more := b.yield(b.next)
		if !more {
			b.yield = nil
		}
	}
	b.next = placed{cause: b.next.cause}
}
