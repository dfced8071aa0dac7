package operator

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/inventory"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/search"
	"github.com/mcplace/mcplace/internal/text/lookup"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/reconcile"
)

// Instances lists instances by server.
func (o *Operator) Instances(_ context.Context, f api.InstanceFilter) (api.InstanceList, error) {
	if err := checkFilter("state", f.State, api.States...); err != nil {
		return api.InstanceList{}, err
	}
	after, limit, err := window(f.Paging)
	if err != nil {
		return api.InstanceList{}, err
	}
	filter := inventory.Filter{Server: f.Server, Env: f.Env, State: reconcile.State(f.State), Session: f.Session, Search: search.For(f.Search), Troubled: f.Troubled}
	// Two more: the cursor's own row, and one that tells whether the list goes on.
	rows, total := o.Inventory.Instances(filter, firstRowAt(after), limit+2)
	rows, page := cut(rows, total, o.rowKey, f.Paging)

	items := []api.Instance{}
	for _, row := range rows {
		st, ok := o.Loop.Status(row.ID)
		if !ok || !matches(f.State, st.State) {
			continue // it has changed this very moment
		}
		item := o.Summary(st)
		o.addSessions(&item, api.InSummary)
		items = append(items, item)
	}
	list := api.InstanceList{Instances: items, Page: page}
	if f.Counts {
		list.Counts = o.Inventory.Counts(filter)
	}
	return list, nil
}

// instanceKey orders instances. It is unique in a cluster too, since it is the cursor of a page.
func instanceKey(in api.Instance) string {
	return in.Server + "\x00" + in.Session + "\x00" + in.Location.Cwd + "\x00" + in.ID.Short() + in.Node
}

func (o *Operator) rowKey(row *inventory.Row) string {
	return instanceKey(api.Instance{Server: row.Server, Session: row.Session, Location: row.Location, ID: row.ID, Node: o.Node})
}

// firstRowAt returns the lowest row that could have an instanceKey, on any node.
func firstRowAt(key string) inventory.Row {
	var row inventory.Row
	row.Server, key, _ = strings.Cut(key, "\x00")
	row.Session, key, _ = strings.Cut(key, "\x00")
	row.Location.Cwd, key, _ = strings.Cut(key, "\x00")
	digits := key[:min(len(key), len(row.ID.Short()))]
	id, _ := hex.DecodeString(digits) // what is no ID sorts first
	copy(row.ID[:], id)
	return row
}

// Instance returns one instance in full.
func (o *Operator) Instance(_ context.Context, ref api.Ref) (api.InstanceDetail, error) {
	st, err := o.find(ref.Instance)
	if err != nil {
		return api.InstanceDetail{}, err
	}
	detail := api.InstanceDetail{Instance: o.Summary(st), Spec: st.Instance}
	if _, unplaced := st.Instance.Connect.(*placement.Unplaced); unplaced {
		// What a call is told leaves a large fleet out. The operator gets all of it.
		if in, ok := o.Loop.Placed(st.Instance.Slot); ok && in.ID == st.Instance.ID {
			detail.Spec = in
		}
	}
	o.addSessions(&detail.Instance, api.MaxLimit)
	return detail, nil
}

// Summary returns an instance's summary, without its sessions and withheld tools.
func (o *Operator) Summary(st reconcile.Status) api.Instance {
	in := st.Instance
	s := api.Instance{
		ID:        in.ID,
		Server:    in.Server,
		State:     st.State,
		RunsOn:    in.RunsOn,
		Node:      o.Node,
		Error:     errorText(st.Err),
		Kind:      in.Connect.Kind(),
		Source:    in.Source,
		Session:   in.Session,
		Location:  in.Location,
		Kept:      in.Kept,
		Replaced:  st.Replaced,
		Fallback:  st.Fallback,
		Since:     st.Since,
		RetryAt:   st.RetryAt,
		Calls:     st.Calls,
		CallsMade: o.Inventory.CallsMade(in.ID),
		Starts:    st.Starts,
		Sessions:  []string{},
		Troubled:  inventory.Troubled(&st),
	}
	if st.State == reconcile.Ready {
		s.LastError = errorText(st.LastErr)
	}
	if conn, ok := o.Loop.Conn(in.ID); ok && st.State != reconcile.Backoff {
		s.PID = conn.PID()
		s.Usage, s.Unmeasured = usageOf(conn)
		s.MaxMemory = int64(in.Entry.MaxMemory)
		s.Sandbox = sandboxOf(conn)
	}
	return s
}

// addSessions gives a summary its sessions, and the tools that the first of them
// does not get: at most limit of each.
func (o *Operator) addSessions(in *api.Instance, limit int) {
	if in.Replaced {
		return // no lease has it any more
	}
	users := []string{in.Session}
	total := 1
	if in.Session == "" {
		users, total = o.Inventory.Users(in.Slot(), limit)
	}
	in.Sessions = append(in.Sessions, users...)
	in.SessionCount = total
	if total == 0 {
		return
	}
	v := o.Loop.View(users[0])
	if v == nil {
		return
	}
	i := slices.IndexFunc(v.Placement.Leases, func(a placement.Assignment) bool { return a.Servers[in.Server] == in.ID })
	if i < 0 {
		return
	}
	for _, w := range o.Adapter.Withheld(v.Session, v.Placement.Leases[i].Location) {
		if w.Slot == in.Slot() && len(in.Withheld) < limit {
			in.Withheld = append(in.Withheld, api.Withheld{Tool: w.Tool, Reason: w.Reason})
		}
	}
}

// find resolves an [api.Ref]. A server's name means its wanted instance, and wins over an ID that begins alike.
func (o *Operator) find(ref string) (reconcile.Status, error) {
	var found []*inventory.Row
	if ref != "" {
		found, _ = o.Inventory.Instances(inventory.Filter{Server: ref}, inventory.Row{}, math.MaxInt)
		found = slices.DeleteFunc(found, func(row *inventory.Row) bool { return row.Replaced })
	}
	if len(found) == 0 && lookup.IsIDPrefix(ref) {
		found = o.Inventory.WithIDPrefix(ref)
	}
	if len(found) > 1 {
		var candidates []string
		for _, row := range found {
			candidates = append(candidates, row.ID.Short()+" ("+row.Server+" for "+row.Scope()+")")
		}
		return reconcile.Status{}, lookup.Ambiguous("instance", ref, candidates)
	}
	if len(found) == 1 {
		if st, ok := o.Loop.Status(found[0].ID); ok {
			return st, nil
		}
	}
	if st, ok := o.leaving(ref); ok {
		return reconcile.Status{}, fmt.Errorf("%w instance %q: that server has only what is about to end, such as %s", lookup.ErrUnknown, ref, st.Instance.ID.Short())
	}
	var servers []string
	for group := range o.Inventory.Groups() {
		servers = append(servers, group.Server)
	}
	return reconcile.Status{}, lookup.Unknown("instance", ref, servers)
}

// leaving returns, of a server's instances that are no longer wanted and have yet to end, the one that changed last.
func (o *Operator) leaving(server string) (last reconcile.Status, found bool) {
	if server == "" { // as a filter, that would be all
		return last, false
	}
	rows, _ := o.Inventory.Instances(inventory.Filter{Server: server}, inventory.Row{}, math.MaxInt)
	for _, row := range rows {
		st, ok := o.Loop.Status(row.ID)
		if ok && st.Replaced && !st.Since.Before(last.Since) {
			last = st
			found = true
		}
	}
	return last, found
}

func hasIDPrefix(in placement.Instance, ref string) bool {
	return lookup.IsIDPrefix(ref) && strings.HasPrefix(in.ID.String(), ref)
}

// Logs returns what an instance wrote to stderr. It is for people only.
func (o *Operator) Logs(_ context.Context, q api.LogQuery) (api.Log, error) {
	st, err := o.find(q.Instance)
	id := st.Instance.ID
	if errors.Is(err, lookup.ErrUnknown) { // a server that fails has often lost its lease by now
		if former, ok := o.findFormer(q.Instance); ok {
			id = former
			err = nil
		}
	}
	if err != nil {
		return api.Log{}, err
	}
	log := api.Log{ID: id}
	log.Text, log.Next = o.Connector.Logs(log.ID, max(q.Offset, 0))
	return log, nil
}

// findFormer resolves an [api.Ref] among the instances that are about to end, and then among
// those that have. In that order it misses none that ends meanwhile.
func (o *Operator) findFormer(ref string) (placement.ID, bool) {
	if st, ok := o.leaving(ref); ok {
		return st.Instance.ID, true
	}
	for _, in := range slices.Backward(o.Connector.Ended()) {
		if in.Server == ref || hasIDPrefix(in, ref) {
			return in.ID, true
		}
	}
	return placement.ID{}, false
}
