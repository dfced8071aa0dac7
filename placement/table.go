package placement

import (
	"maps"
	"slices"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement/config"
	"github.com/mcplace/mcplace/placement/internal/fleet"
)

// A Table keeps a placement up to date as its inputs change. A change costs the
// sessions that depend on it, and no others. The Table always equals what [Place]
// gives for all its sessions with its own choices as [Fleet.Previous].
//
// Like Place it is pure. It is not safe for concurrent use.
type Table struct {
	// Brief shortens the [Unplaced.Reason] that Instance and Session give, which
	// otherwise lists every environment and so changes with each. With more than ten,
	// it names a few that the server could use, and a few that the instance's own
	// session works on. It must be the same at every change of the Table.
	Brief bool

	placer   *placer
	sessions map[string]*sessionEntry
	entries  slotEntries
	kept     []*slotEntry
	// capacities has, by name, each environment with a maxInstances that an entry is on or waits for.
	capacities map[string]*envCapacity

	// These say who is touched when the fleet changes.
	dependents dependents
	homeless   map[*slotEntry]struct{} // the entries for which it has no place
}

// A Delta is what a change of a [Table] has touched. Both lists are sorted.
type Delta struct {
	// Slots are those for which [Table.Instance] may give another answer.
	Slots []Slot
	// Sessions are those for which [Table.Session] may.
	Sessions []string
}

// A sessionEntry is what one session asked for, and what it got.
type sessionEntry struct {
	leases   []lease.Lease
	work     []string
	assigned []Assignment // one for each of leases
	entries  []*slotEntry // those it uses, in the order of their slots
}

// uses reports whether the session uses a slot.
func (s *sessionEntry) uses(slot Slot) bool {
	_, found := slices.BinarySearchFunc(s.entries, slot, func(e *slotEntry, slot Slot) int { return e.Compare(slot) })
	return found
}

// A slotEntry is one slot. It lasts while it is kept or has a user.
//
// On an environment with a maxInstances it is either admitted, and counts
// against that limit, or it waits in the environment's queue and is shown as unplaced.
type slotEntry struct {
	Instance                       // as if there were no maxInstances
	users      map[string]struct{} // the sessions that share it; nil if the slot belongs to one session
	queueIndex int                 // its index in its environment's queue, or notQueued
}

const notQueued = -1

func (e *slotEntry) waiting() bool { return e.queueIndex != notQueued }

// appendUsers appends the sessions that use e.
func (e *slotEntry) appendUsers(sessions []string) []string {
	if e.users == nil {
		return append(sessions, e.Session)
	}
	return slices.AppendSeq(sessions, maps.Keys(e.users))
}

type slotEntries map[Slot]*slotEntry

// choice returns the environment that a slot runs on, or "".
func (entries slotEntries) choice(slot Slot) string {
	if e := entries[slot]; e != nil {
		return e.choice()
	}
	return ""
}

func (e *slotEntry) choice() string {
	if _, remote := e.Connect.(*Remote); !remote || e.waiting() {
		return ""
	}
	return e.RunsOn
}

// NewTable returns a Table with no sessions.
func NewTable(cfg config.Config, fleet Fleet) *Table {
	t := &Table{
		placer:     newPlacer(cfg, fleet, func(s Slot) string { return fleet.Previous[s] }),
		sessions:   map[string]*sessionEntry{},
		entries:    slotEntries{},
		capacities: map[string]*envCapacity{},
		dependents: newDependents(),
		homeless:   map[*slotEntry]struct{}{},
	}
	u := t.begin()
	u.placeKept()
	u.applyLimits()
	// From here on, the choices to keep are the table's own.
	t.placer.previous = t.entries.choice
	return t
}

// Update changes the config and the fleet. It compares both by value, so what
// is as it was costs nothing more, and keeps its very [Instance.Entry].
// The table's own choices take the place of fleet.Previous.
func (t *Table) Update(cfg config.Config, fleet Fleet) Delta {
	listed := t.listsFleet()
	reach := t.placer.configure(cfg, fleet.Home)
	profiles := t.placer.setProfiles(cfg.Profiles)
	change := t.placer.index.Set(fleet.Envs, fleet.Offline)

	u := t.begin()
	u.fleetChanged(change, listed)
	u.configChanged(reach)
	u.profilesChanged(profiles)
	return u.finish()
}

// SetEnv is [Table.Update] for a fleet that has one more environment at its end,
// or another of that name. Like RemoveEnv and SetOffline, it costs the sessions
// that depend on that machine, however large the fleet is.
func (t *Table) SetEnv(env config.Env) Delta {
	return t.changeFleet(func() fleet.Change { return t.placer.index.Put(env) })
}

// RemoveEnv is [Table.Update] for a fleet without the environment of this name.
func (t *Table) RemoveEnv(name string) Delta {
	return t.changeFleet(func() fleet.Change { return t.placer.index.Remove(name) })
}

// SetOffline is [Table.Update] for a fleet in which the environment of this name has gone offline or come back.
func (t *Table) SetOffline(name string, offline bool) Delta {
	return t.changeFleet(func() fleet.Change { return t.placer.index.SetOffline(name, offline) })
}

func (t *Table) changeFleet(change func() fleet.Change) Delta {
	listed := t.listsFleet()
	u := t.begin()
	u.fleetChanged(change(), listed)
	return u.finish()
}

// Lease replaces one session's leases, which must be at distinct locations; none
// removes the session. The Delta has that session and all slots of its own.
func (t *Table) Lease(session string, leases []lease.Lease, work []string) Delta {
	s := t.sessions[session]
	if s == nil {
		s = new(sessionEntry)
		t.sessions[session] = s
	}
	s.leases = leases
	s.work = work

	u := t.begin()
	u.placeSession(session)
	u.delta.Sessions = append(u.delta.Sessions, session)
	for _, e := range s.entries {
		if e.users == nil {
			u.delta.Slots = append(u.delta.Slots, e.Slot)
		}
	}
	if len(leases) == 0 {
		delete(t.sessions, session)
	}
	return u.finish()
}

// Configure is [Table.Update], but takes nothing for unchanged: it places all
// sessions again, and returns every slot from before and after.
func (t *Table) Configure(cfg config.Config, fleet Fleet) []Slot {
	t.placer = newPlacer(cfg, fleet, t.entries.choice)
	u := t.begin()
	u.configChanged(reachesAll)
	slots := u.finish().Slots
	return sortedSlots(slices.AppendSeq(slots, maps.Keys(t.entries)))
}

// Set is [Table.Lease], but returns every slot that the session uses or used,
// with those of other sessions that may have changed.
func (t *Table) Set(session string, leases []lease.Lease, work []string) []Slot {
	slots := t.appendSlots(nil, session)
	slots = append(slots, t.Lease(session, leases, work).Slots...)
	return sortedSlots(t.appendSlots(slots, session))
}

func (t *Table) appendSlots(slots []Slot, session string) []Slot {
	if s := t.sessions[session]; s != nil {
		for _, e := range s.entries {
			slots = append(slots, e.Slot)
		}
	}
	return slots
}

func sortedSlots(slots []Slot) []Slot {
	slices.SortFunc(slots, Slot.Compare)
	return slices.Compact(slots)
}

// Instance returns what should be in a slot, and whether a lease uses it.
// The instance is nil if there should be nothing.
func (t *Table) Instance(slot Slot) (in *Instance, leased bool) {
	e := t.entries[slot]
	if e == nil {
		return nil, false
	}
	one := []Instance{t.instanceOf(e)}
	t.finish(one)
	// An entry that is not kept exists only while a lease uses it.
	return &one[0], !e.Kept || len(e.users) > 0
}

// Session returns what one session has: its instances, and its leases in the order they were set.
func (t *Table) Session(session string) Placement {
	s := t.sessions[session]
	if s == nil {
		return Placement{}
	}
	p := Placement{Instances: make([]Instance, 0, len(s.entries)), Leases: s.assigned}
	for _, e := range s.entries {
		p.Instances = append(p.Instances, t.instanceOf(e))
	}
	t.finish(p.Instances)
	return p
}

// Placement returns the whole placement, with the leases by session.
func (t *Table) Placement() Placement {
	p := Placement{Instances: make([]Instance, 0, len(t.entries)), Leases: []Assignment{}}
	for _, e := range t.entries {
		p.Instances = append(p.Instances, t.instanceOf(e))
	}
	slices.SortFunc(p.Instances, compareInstances)
	t.placer.finish(p.Instances)
	for _, name := range slices.Sorted(maps.Keys(t.sessions)) {
		p.Leases = append(p.Leases, t.sessions[name].assigned...)
	}
	return p
}

// instanceOf returns an entry's instance with maxInstances applied.
func (t *Table) instanceOf(e *slotEntry) Instance {
	in := e.Instance
	if e.waiting() {
		in.Connect = t.capacities[e.RunsOn].full
	}
	return in
}
