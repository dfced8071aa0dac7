package cluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/operator"
	"github.com/mcplace/mcplace/placement/reconcile"
)

// An instancePart is one node's part of a list of instances.
type instancePart struct {
	// The page and its total leave the cluster-wide programs out.
	api.InstanceList
	// Programs are those, whatever their state. Used names the ones that the filter's session and search select here.
	Programs []api.Instance `json:"programs"`
	Used     []string       `json:"used"`
}

// isShared reports whether all sessions share an instance.
func isShared(in api.Instance) bool { return in.Slot() == slotOf(in.Server) }

// isProgram reports whether an instance is a cluster-wide program, or a node's connection to one.
func isProgram(in api.Instance) bool { return isShared(in) && in.Kind != "http" }

// matches applies the parts of a filter that a program's row has only after it is merged.
func matches(f api.InstanceFilter, in api.Instance) bool {
	inState := f.State == "" || f.State == string(in.State)
	onEnv := f.Env == "" || f.Env == in.RunsOn
	return inState && onEnv && (in.Troubled || !f.Troubled)
}

// isCounted is matches for a list's counts, which are of every state.
func isCounted(f api.InstanceFilter, in api.Instance) bool {
	return matches(api.InstanceFilter{Env: f.Env}, in)
}

// instancePart returns this node's part of a list.
func (n *Node) instancePart(ctx context.Context, f api.InstanceFilter) (part instancePart, err error) {
	cfg := n.local.Loop.OwnerConfig()
	inPrograms := map[string]bool{} // by server
	var counted []api.Instance      // the programs that this node's own list counts
	for server, entry := range cfg.Servers {
		selected := f.Server == "" || f.Server == server
		if !selected || !clusterWide(entry) {
			continue
		}
		// Neither filter can be invalid.
		all, _ := n.local.Instances(ctx, api.InstanceFilter{Server: server})
		used := all
		if f.Session != "" || f.Search != "" {
			used, _ = n.local.Instances(ctx, api.InstanceFilter{Server: server, Session: f.Session, Search: f.Search})
		}
		for _, in := range used.Instances {
			if isProgram(in) {
				counted = append(counted, in)
			}
		}
		inPrograms[server] = true
		if used.Total > 0 {
			part.Used = append(part.Used, server)
		}
		for _, in := range all.Instances {
			if isProgram(in) {
				part.Programs = append(part.Programs, in)
			}
		}
	}

	// The page is asked for with room for the programs, which are then taken out of it and of its total.
	if f.Limit > 0 {
		f.Limit = min(f.Limit, api.MaxLimit) + len(part.Programs)
	}
	part.InstanceList, err = n.local.Instances(ctx, f)
	part.Instances = slices.DeleteFunc(part.Instances, func(in api.Instance) bool { return inPrograms[in.Server] && isProgram(in) })
	for _, in := range counted {
		if matches(f, in) {
			part.Total--
		}
		if isCounted(f, in) {
			part.Counts.Add(in.State, in.Troubled, -1)
		}
	}
	return part, err
}

// Instances lists the instances of all nodes. A cluster-wide program is
// listed on its owner alone, with the sessions of every node.
func (s scope) Instances(ctx context.Context, f api.InstanceFilter) (api.InstanceList, error) {
	var rows []api.Instance
	var pages []api.Page
	programs := map[string][]api.Instance{} // every node's rows, by server
	used := map[string]bool{}
	var counts *api.InstanceCounts
	if f.Counts {
		counts = api.NewInstanceCounts()
	}
	for _, r := range callEach(ctx, s.Node, s.members(), peerTimeout, routeInstances, s.instancePart, f) {
		if r.err != nil && r.node.name == s.opts.Name {
			return api.InstanceList{}, r.err
		}
		if r.err != nil {
			pages = append(pages, api.Page{Unreachable: []string{r.node.name}})
			continue
		}
		rows = append(rows, r.value.Instances...)
		pages = append(pages, r.value.Page)
		counts.Merge(r.value.Counts)
		for _, in := range r.value.Programs {
			programs[in.Server] = append(programs[in.Server], in)
		}
		for _, server := range r.value.Used {
			used[server] = true
		}
	}
	for server := range used {
		owner := s.view.Load().owners[server].Node
		for _, in := range mergeProgram(programs[server], owner, api.InSummary) {
			if matches(f, in) {
				rows = append(rows, in)
				pages = append(pages, api.Page{Total: 1})
			}
			if isCounted(f, in) {
				counts.Add(in.State, in.Troubled, 1)
			}
		}
	}
	list := operator.MergeInstances(rows, pages, f.Paging)
	list.Counts = counts
	return list, nil
}

// mergeProgram turns all nodes' rows of one program into its owner's. A process on
// another node is never hidden.
func mergeProgram(rows []api.Instance, owner string, limit int) []api.Instance {
	var users []string
	count := 0
	for _, in := range rows {
		users = append(users, in.Sessions...)
		count += in.SessionCount
	}
	slices.Sort(users)
	kept := slices.DeleteFunc(slices.Clone(rows), func(in api.Instance) bool { return in.Node != owner && in.PID == 0 })
	if len(kept) == 0 && len(rows) > 0 { // nobody owns it, or its owner did not answer
		row := rows[0]
		if i := slices.IndexFunc(rows, func(in api.Instance) bool { return in.State != reconcile.Idle }); i >= 0 {
			row = rows[i] // it has more to tell
		}
		row.Node = cmp.Or(owner, row.Node)
		kept = append(kept, row)
	}
	for i, in := range kept {
		if !in.Replaced {
			kept[i].Sessions = append([]string{}, users[:min(len(users), limit)]...)
			kept[i].SessionCount = count
		}
	}
	return kept
}

// Sessions lists the sessions of all nodes.
func (s scope) Sessions(ctx context.Context, f api.SessionFilter) (api.SessionList, error) {
	var rows []api.Session
	var pages []api.Page
	for _, r := range callEach(ctx, s.Node, s.members(), peerTimeout, routeSessions, s.local.Sessions, f) {
		if r.err != nil && r.node.name == s.opts.Name {
			return api.SessionList{}, r.err
		}
		if r.err != nil {
			pages = append(pages, api.Page{Unreachable: []string{r.node.name}})
			continue
		}
		rows = append(rows, r.value.Sessions...)
		pages = append(pages, r.value.Page)
	}
	return operator.MergeSessions(rows, pages, f.Paging), nil
}
