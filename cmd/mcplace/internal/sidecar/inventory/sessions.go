package inventory

import (
	"slices"

	"github.com/google/btree"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/reconcile"
)

// A circle is something that sessions have in common: a shared slot, or else a
// site's environment, its directory, both, errors, or, for the zero circle, nothing at all.
type circle struct {
	slot       placement.Slot
	site       lease.Location
	withErrors bool
}

// sessions has the names of each circle's members, in order.
type sessions struct {
	members map[circle]*members
	known   map[string]*reconcile.View // what each session's circles were taken from
	nodes   *btree.FreeListG[string]
}

// members is a sorted set. Most circles have one member, and need no tree.
type members struct {
	only string
	tree *btree.BTreeG[string]
}

func newSessions() *sessions {
	return &sessions{members: map[circle]*members{}, known: map[string]*reconcile.View{}, nodes: btree.NewFreeListG[string](btree.DefaultFreeListSize)}
}

// appendCircles appends those of a session. It may repeat one.
func appendCircles(circles []circle, v *reconcile.View) []circle {
	if v == nil {
		return circles
	}
	circles = append(circles, circle{})
	for _, site := range v.Session.Sites {
		circles = append(circles, circle{site: site.Location}, circle{site: lease.Location{Env: site.Env}}, circle{site: lease.Location{Cwd: site.Cwd}})
	}
	for _, in := range v.Placement.Instances {
		if in.Session == "" {
			circles = append(circles, circle{slot: in.Slot})
		}
	}
	if hasErrors(v) {
		circles = append(circles, circle{withErrors: true})
	}
	return circles
}

func hasErrors(v *reconcile.View) bool {
	return slices.ContainsFunc(v.Placement.Leases, func(a placement.Assignment) bool { return len(a.Errors) > 0 })
}

// set records a session's view. A nil one removes it.
func (ix *sessions) set(name string, v *reconcile.View) {
	// Most sessions' circles fit these, which are on the stack.
	before := appendCircles(make([]circle, 0, 16), ix.known[name])
	after := appendCircles(make([]circle, 0, 16), v)
	if v == nil {
		delete(ix.known, name)
	} else {
		ix.known[name] = v
	}
	if slices.Equal(before, after) {
		return
	}
	for _, c := range before {
		ix.leave(c, name)
	}
	for _, c := range after {
		ix.join(c, name)
	}
}

func (ix *sessions) join(c circle, name string) {
	m := ix.members[c]
	switch {
	case m == nil:
		ix.members[c] = &members{only: name}
	case m.tree != nil:
		m.tree.ReplaceOrInsert(name)
	case m.only != name:
		m.tree = btree.NewWithFreeListG(degree, btree.Less[string](), ix.nodes)
		m.tree.ReplaceOrInsert(m.only)
		m.tree.ReplaceOrInsert(name)
	}
}

func (ix *sessions) leave(c circle, name string) {
	m := ix.members[c]
	switch {
	case m == nil:
	case m.tree != nil:
		m.tree.Delete(name)
		if m.tree.Len() == 0 {
			delete(ix.members, c)
		}
	case m.only == name:
		delete(ix.members, c)
	}
}

// page returns the first members of c, up to limit, that come after a name.
func (ix *sessions) page(c circle, after string, limit int) (names []string, total int) {
	m := ix.members[c]
	switch {
	case m == nil:
		return nil, 0
	case m.tree == nil && m.only > after:
		return []string{m.only}, 1
	case m.tree == nil:
		return nil, 1
	}
	m.tree.AscendGreaterOrEqual(after, func(name string) bool {
		if name != after {
			names = append(names, name)
		}
		return len(names) < limit
	})
	return names, m.tree.Len()
}

// Sessions returns the first sessions, up to limit, that come after a name and
// have a site that fits at. An empty field of that fits all. Total is how many
// fit in all. Limit must be positive.
func (x *Inventory) Sessions(at lease.Location, after string, limit int) (names []string, total int) {
	x.read(func() { names, total = x.sessions.page(circle{site: at}, after, limit) })
	return names, total
}

// Users returns the first sessions, up to limit, that use a shared slot, and how many do.
func (x *Inventory) Users(slot placement.Slot, limit int) (names []string, total int) {
	x.read(func() { names, total = x.sessions.page(circle{slot: slot}, "", limit) })
	return names, total
}
