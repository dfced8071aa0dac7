package inventory

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/google/btree"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/search"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/reconcile"
)

// A Row is what lists select and order an instance by. It is never changed.
type Row struct {
	ID placement.ID
	placement.Slot
	RunsOn   string
	State    reconcile.State
	Replaced bool
	Troubled bool
}

// Compare orders rows as lists do: by server, session, directory and ID.
func Compare(a, b *Row) int {
	if c := strings.Compare(a.Server, b.Server); c != 0 {
		return c
	}
	if c := strings.Compare(a.Session, b.Session); c != 0 {
		return c
	}
	return cmp.Or(strings.Compare(a.Location.Cwd, b.Location.Cwd), a.ID.Compare(b.ID))
}

func lessByState(a, b *Row) bool {
	if a.State != b.State {
		return a.State < b.State
	}
	return Compare(a, b) < 0
}

func lessByEnv(a, b *Row) bool {
	if a.RunsOn != b.RunsOn {
		return a.RunsOn < b.RunsOn
	}
	return lessByState(a, b)
}

// A Group is the instances of one server that are in one state.
type Group struct {
	Source placement.Source
	Server string
	State  reconcile.State
}

type envState struct {
	env   string // empty for all together
	state reconcile.State
}

// instances has each row in every one of its indexes.
type instances struct {
	byID, byState, byEnv *btree.BTreeG[*Row]
	bySession            map[string][]*Row // those that are not shared

	perGroup map[Group]int
	perEnv   map[envState]int
	placed   map[string]int // by environment
}

func newInstances() *instances {
	return &instances{
		byID:      btree.NewG(degree, func(a, b *Row) bool { return a.ID.Compare(b.ID) < 0 }),
		byState:   btree.NewG(degree, lessByState),
		byEnv:     btree.NewG(degree, lessByEnv),
		bySession: map[string][]*Row{},
		perGroup:  map[Group]int{},
		perEnv:    map[envState]int{},
		placed:    map[string]int{},
	}
}

func (ix *instances) set(st *reconcile.Status, removed bool) {
	in := &st.Instance
	row := &Row{ID: in.ID, Slot: in.Slot, RunsOn: in.RunsOn, State: st.State, Replaced: st.Replaced, Troubled: Troubled(st)}
	if removed {
		if old, known := ix.byID.Delete(row); known {
			ix.remove(old)
		}
		return
	}
	if old, known := ix.byID.ReplaceOrInsert(row); known {
		ix.remove(old)
	}
	ix.byState.ReplaceOrInsert(row)
	ix.byEnv.ReplaceOrInsert(row)
	if row.Session != "" {
		ix.bySession[row.Session] = append(ix.bySession[row.Session], row)
	}
	ix.count(row, 1)
}

// remove takes a row that byID no longer has out of the other indexes.
func (ix *instances) remove(row *Row) {
	ix.byState.Delete(row)
	ix.byEnv.Delete(row)
	own := slices.DeleteFunc(ix.bySession[row.Session], func(other *Row) bool { return other == row })
	if len(own) > 0 {
		ix.bySession[row.Session] = own
	} else {
		delete(ix.bySession, row.Session)
	}
	ix.count(row, -1)
}

func (ix *instances) count(row *Row, delta int) {
	add(ix.perGroup, Group{Source: row.Source, Server: row.Server, State: row.State}, delta)
	add(ix.perEnv, envState{state: row.State}, delta)
	if row.RunsOn != "" {
		add(ix.perEnv, envState{env: row.RunsOn, state: row.State}, delta)
	}
	if !row.Replaced && row.State != reconcile.Unplaced && row.RunsOn != lease.Host {
		add(ix.placed, row.RunsOn, delta)
	}
}

// A Filter selects instances. A field that is empty selects all.
type Filter struct {
	Server, Env string
	State       reconcile.State
	// Session selects its own instances, also one that drains with no lease, and the shared ones that it uses.
	Session string
	// Search costs a look at each row that the other fields select, and at each session.
	Search   search.Text
	Troubled bool
}

// selects applies the fields that the trees are ordered by.
func (f Filter) selects(row *Row) bool {
	return cmp.Or(f.Server, row.Server) == row.Server && cmp.Or(f.Env, row.RunsOn) == row.RunsOn && cmp.Or(f.State, row.State) == row.State
}

// Instances returns the first rows, up to limit, that f selects and that do not
// come before from. Total is how many it selects in all.
func (x *Inventory) Instances(f Filter, from Row, limit int) (rows []*Row, total int) {
	x.read(func() {
		if f.Session != "" || !f.Search.Empty() {
			rows, total = x.scan(f, from, limit)
			return
		}
		for _, state := range api.States {
			if f.State == "" || f.State == state {
				inState := Filter{Server: f.Server, Env: f.Env, State: state}
				rows = append(rows, x.indexFor(f).first(inState, from, limit)...)
				total += x.indexFor(f).total(inState)
			}
		}
	})
	slices.SortFunc(rows, Compare)
	return rows[:min(len(rows), limit)], total
}

// indexFor returns the index whose rows f.Troubled selects.
func (x *Inventory) indexFor(f Filter) *instances {
	if f.Troubled {
		return x.troubled
	}
	return x.instances
}

func (x *Inventory) rowsOfSession(f Filter) []*Row {
	rows := slices.Clone(x.instances.bySession[f.Session])
	if v := x.view(f.Session); v != nil {
		for _, in := range v.Placement.Instances {
			if row, known := x.instances.byID.Get(&Row{ID: in.ID}); known && in.Session == "" {
				rows = append(rows, row)
			}
		}
	}
	return slices.DeleteFunc(rows, func(row *Row) bool { return !f.selects(row) })
}

// ascend visits the rows that f selects, in order, beginning at from. F must have a State.
func (ix *instances) ascend(f Filter, from Row, visit func(*Row) bool) {
	if from.Server < f.Server {
		from = Row{Slot: placement.Slot{Server: f.Server}}
	}
	from.State = f.State
	from.RunsOn = f.Env
	tree := ix.byState
	if f.Env != "" {
		tree = ix.byEnv
	}
	// What f selects lies in one piece in that tree.
	tree.AscendGreaterOrEqual(&from, func(row *Row) bool { return f.selects(row) && visit(row) })
}

func (ix *instances) first(f Filter, from Row, limit int) (rows []*Row) {
	ix.ascend(f, from, func(row *Row) bool {
		rows = append(rows, row)
		return len(rows) < limit
	})
	return rows
}

// total counts the rows that f selects. F must have a State.
func (ix *instances) total(f Filter) int {
	switch {
	case f.Server == "":
		return ix.perEnv[envState{env: f.Env, state: f.State}]
	case f.Env == "":
		return ix.perGroup[Group{Source: placement.SourceOwner, Server: f.Server, State: f.State}] +
			ix.perGroup[Group{Source: placement.SourceProject, Server: f.Server, State: f.State}]
	}
	// With an environment for each session, a count for each pair would be as large as the rows.
	n := 0
	ix.ascend(f, Row{}, func(*Row) bool {
		n++
		return true
	})
	return n
}

// InSlot returns the instances in one slot.
func (x *Inventory) InSlot(slot placement.Slot) (rows []*Row) {
	x.read(func() {
		for _, state := range api.States {
			x.instances.ascend(Filter{Server: slot.Server, State: state}, Row{Slot: slot}, func(row *Row) bool {
				if row.Slot == slot {
					rows = append(rows, row)
				}
				return row.Session == slot.Session && row.Location.Cwd == slot.Location.Cwd
			})
		}
	})
	return rows
}

// WithIDPrefix returns the instances whose ID begins with these hex digits.
func (x *Inventory) WithIDPrefix(digits string) (rows []*Row) {
	var lowest Row
	padding := strings.Repeat("0", max(0, 2*len(lowest.ID)-len(digits)))
	if err := lowest.ID.UnmarshalText([]byte(digits + padding)); err != nil {
		return nil
	}
	x.read(func() {
		x.instances.byID.AscendGreaterOrEqual(&lowest, func(row *Row) bool {
			fits := strings.HasPrefix(row.ID.String(), digits)
			if fits {
				rows = append(rows, row)
			}
			return fits
		})
	})
	return rows
}

// Groups returns how many instances each group has that has any.
func (x *Inventory) Groups() (groups map[Group]int) {
	x.read(func() { groups = maps.Clone(x.instances.perGroup) })
	return groups
}

// PlacedOn returns how many instances have their place on an environment.
func (x *Inventory) PlacedOn(env string) (n int) {
	x.read(func() { n = x.instances.placed[env] })
	return n
}
