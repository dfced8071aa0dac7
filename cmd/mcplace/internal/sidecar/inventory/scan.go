package inventory

import (
	"slices"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/search"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/reconcile"
)

// Troubled reports whether an instance cannot run, or has failed since an
// operator's last order. It stays true through all the states of a retry.
func Troubled(st *reconcile.Status) bool {
	switch st.State {
	case reconcile.Backoff, reconcile.SignIn, reconcile.Unplaced:
		return true
	}
	return st.LastErr != nil
}

// scan is [Inventory.Instances] for a filter that no tree is ordered by. Its rows are in no order.
func (x *Inventory) scan(f Filter, from Row, limit int) (rows []*Row, total int) {
	var last *Row // once it is set, limit rows are known that come no later
	x.each(f, func(row *Row) {
		total++
		if Compare(row, &from) < 0 || last != nil && Compare(row, last) > 0 {
			return
		}
		rows = append(rows, row)
		if len(rows)/2 > limit {
			slices.SortFunc(rows, Compare)
			rows = rows[:limit]
			last = rows[limit-1]
		}
	})
	return rows, total
}

// each visits every row that f selects, in no order.
func (x *Inventory) each(f Filter, visit func(*Row)) {
	found := x.finder(f.Search)
	offer := func(row *Row) bool {
		if f.selects(row) && (row.Troubled || !f.Troubled) && found(row) {
			visit(row)
		}
		return true
	}
	if f.Session != "" {
		for _, row := range x.rowsOfSession(f) {
			offer(row)
		}
		return
	}
	for _, state := range api.States {
		if f.State == "" || f.State == state {
			x.indexFor(f).ascend(Filter{Server: f.Server, Env: f.Env, State: state}, Row{}, offer)
		}
	}
}

// finder returns the test of whether a search finds a row. It finds a shared one by
// the name of any session that uses it, and one that has no location by that session's.
func (x *Inventory) finder(text search.Text) func(*Row) bool {
	if text.Empty() {
		return func(*Row) bool { return true }
	}
	byUser := map[placement.ID]bool{}
	for name, v := range x.sessions.known {
		named := text.In(name)
		if !named && !hasSite(v, text.At) {
			continue
		}
		for i := range v.Placement.Instances {
			in := &v.Placement.Instances[i]
			if named && in.Session == "" || in.Location == (lease.Location{}) {
				byUser[in.ID] = true
			}
		}
	}
	return func(row *Row) bool {
		return text.In(row.Server, row.Session, row.RunsOn) || text.At(row.Location) || byUser[row.ID] || text.Begins(row.ID)
	}
}

func hasSite(v *reconcile.View, fits func(lease.Location) bool) bool {
	return slices.ContainsFunc(v.Session.Sites, func(site lease.Site) bool { return fits(site.Location) })
}

// Counts counts the rows that f selects without its State and Troubled.
func (x *Inventory) Counts(f Filter) *api.InstanceCounts {
	f.State = ""
	f.Troubled = false
	counts := api.NewInstanceCounts()
	x.read(func() {
		if f.Session != "" || !f.Search.Empty() {
			x.each(f, func(row *Row) { counts.Add(row.State, row.Troubled, 1) })
			return
		}
		for _, state := range api.States {
			inState := Filter{Server: f.Server, Env: f.Env, State: state}
			counts.Add(state, false, x.instances.total(inState))
			counts.Troubled += x.troubled.total(inState)
		}
	})
	return counts
}

// A SessionFilter selects sessions. A field that is empty selects all.
type SessionFilter struct {
	// At is as for [Inventory.Sessions].
	At         lease.Location
	Search     search.Text
	WithErrors bool
}

// FindSessions is [Inventory.Sessions] for a whole filter.
func (x *Inventory) FindSessions(f SessionFilter, after string, limit int) (names []string, total int) {
	c := circle{site: f.At}
	if f.WithErrors && f.At == (lease.Location{}) {
		c.withErrors = true
	}
	x.read(func() {
		if f.Search.Empty() && c.withErrors == f.WithErrors { // the circle is the answer
			names, total = x.sessions.page(c, after, limit)
			return
		}
		all, _ := x.sessions.page(c, "", len(x.sessions.known))
		for _, name := range all {
			v := x.sessions.known[name]
			found := f.Search.In(name) || hasSite(v, f.Search.At)
			if !found || f.WithErrors && !hasErrors(v) {
				continue
			}
			total++
			if name > after && len(names) < limit {
				names = append(names, name)
			}
		}
	})
	return names, total
}
