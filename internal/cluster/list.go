package cluster

import (
	"cmp"
	"context"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/mcplace/mcplace/internal/operator"
	"github.com/mcplace/mcplace/placement/reconcile"
)

const (
	// maxPage and maxUsers are package operator's bounds on a page, and on the sessions in a summary.
	maxPage  = 1000
	maxUsers = 20
)

// InstanceList is a page of the instances of all nodes but the Unreachable.
type InstanceList struct {
	operator.InstanceList
	Unreachable []string `json:"unreachable,omitempty"`
}

// SessionList is a page of the sessions of all nodes but the Unreachable.
type SessionList struct {
	operator.SessionList
	Unreachable []string `json:"unreachable,omitempty"`
}

// A share is one node's part of a list of instances.
type share struct {
	// The page and its total leave the cluster-wide programs out.
	operator.InstanceList
	// Programs are those, whatever their state. Used names the ones that the filter's session uses here.
	Programs []operator.Instance `json:"programs"`
	Used     []string            `json:"used"`
}

func isProgram(in operator.Instance) bool { return in.Slot() == slotOf(in.Server) && in.Kind != "http" }

func fits(f operator.InstanceFilter, in operator.Instance) bool {
	return (f.State == "" || f.State == string(in.State)) && (f.Env == "" || f.Env == in.RunsOn)
}

func (n *Node) share(ctx context.Context, f operator.InstanceFilter) (s share, err error) {
	cfg, _ := n.local.Loop.Config()
	apart := map[string]bool{}
	for server, entry := range cfg.Servers {
		if !clusterWide(entry) || f.Server != "" && f.Server != server {
			continue
		}
		// Neither filter can be invalid.
		rows, _ := n.local.Instances(ctx, operator.InstanceFilter{Server: server})
		used := rows
		if f.Session != "" {
			used, _ = n.local.Instances(ctx, operator.InstanceFilter{Server: server, Session: f.Session})
		}
		if apart[server] = true; used.Total > 0 {
			s.Used = append(s.Used, server)
		}
		s.Programs = append(s.Programs, slices.DeleteFunc(rows.Instances, func(in operator.Instance) bool { return !isProgram(in) })...)
	}
	if f.Limit > 0 {
		f.Limit = min(f.Limit, maxPage) + len(s.Programs)
	}
	s.InstanceList, err = n.local.Instances(ctx, f)
	s.Instances = slices.DeleteFunc(s.Instances, func(in operator.Instance) bool { return apart[in.Server] && isProgram(in) })
	for _, in := range s.Programs {
		if fits(f, in) && slices.Contains(s.Used, in.Server) {
			s.Total--
		}
	}
	return s, err
}

// ListInstances lists the instances of all nodes. A cluster-wide program is
// listed on its owner alone, with the sessions of every node.
func (n *Node) ListInstances(ctx context.Context, f operator.InstanceFilter) (list InstanceList, err error) {
	var rows []operator.Instance
	var pages []operator.Page
	programs, used := map[string][]operator.Instance{}, map[string]bool{}
	for _, a := range askEach(ctx, n, n.members(), peerTime, routeInstances, n.share, f) {
		if a.err != nil && a.node.name == n.opts.Name {
			return list, a.err
		} else if a.err != nil {
			list.Unreachable = append(list.Unreachable, a.node.name)
			continue
		}
		rows, pages = append(rows, a.value.Instances...), append(pages, a.value.Page)
		for _, in := range a.value.Programs {
			programs[in.Server] = append(programs[in.Server], in)
		}
		for _, server := range a.value.Used {
			used[server] = true
		}
	}
	for server := range used {
		for _, in := range fold(programs[server], n.view.Load().owners[server].Node, maxUsers) {
			if fits(f, in) {
				rows, pages = append(rows, in), append(pages, operator.Page{Total: 1})
			}
		}
	}
	list.Instances, list.Page = merge(rows, pages, instanceKey, f.Paging)
	return list, nil
}

// fold turns all nodes' rows of one program into its owner's. A process on
// another node is never hidden.
func fold(rows []operator.Instance, owner string, most int) []operator.Instance {
	var users []string
	count := 0
	for _, in := range rows {
		users, count = append(users, in.Sessions...), count+in.SessionCount
	}
	slices.Sort(users)
	kept := slices.DeleteFunc(slices.Clone(rows), func(in operator.Instance) bool { return in.Node != owner && in.PID == 0 })
	if len(kept) == 0 && len(rows) > 0 { // nobody owns it, or its owner did not answer
		row := rows[max(slices.IndexFunc(rows, func(in operator.Instance) bool { return in.State != reconcile.Idle }), 0)]
		row.Node = cmp.Or(owner, row.Node)
		kept = append(kept, row)
	}
	for i, in := range kept {
		if !in.Replaced {
			kept[i].Sessions, kept[i].SessionCount = append([]string{}, users[:min(len(users), most)]...), count
		}
	}
	return kept
}

// ListSessions lists the sessions of all nodes.
func (n *Node) ListSessions(ctx context.Context, f operator.SessionFilter) (list SessionList, err error) {
	var rows []operator.Session
	var pages []operator.Page
	for _, a := range askEach(ctx, n, n.members(), peerTime, routeSessions, n.local.Sessions, f) {
		if a.err != nil && a.node.name == n.opts.Name {
			return list, a.err
		} else if a.err != nil {
			list.Unreachable = append(list.Unreachable, a.node.name)
			continue
		}
		rows, pages = append(rows, a.value.Sessions...), append(pages, a.value.Page)
	}
	list.Sessions, list.Page = merge(rows, pages, func(s operator.Session) string { return s.Session }, f.Paging)
	return list, nil
}

// instanceKey is the order of package operator, whose cursors are such keys.
func instanceKey(in operator.Instance) string {
	return in.Server + "\x00" + in.Session + "\x00" + in.Location.Cwd + "\x00" + in.ID.Short() + in.Node
}

// merge makes one page of several nodes' pages. It ends no later than the first
// of those that goes on, so that nothing is passed over.
func merge[T any](rows []T, pages []operator.Page, key func(T) string, p operator.Paging) ([]T, operator.Page) {
	cursor := func(text string) string {
		key, _ := base64.RawURLEncoding.DecodeString(text) // a node has checked or made it
		return string(key)
	}
	var page operator.Page
	after, last := cursor(p.After), ""
	for _, part := range pages {
		if page.Total += part.Total; part.Next != "" && (last == "" || cursor(part.Next) < last) {
			last = cursor(part.Next)
		}
	}
	rows = slices.DeleteFunc(append([]T{}, rows...), func(row T) bool { return key(row) <= after || last != "" && key(row) > last })
	slices.SortStableFunc(rows, func(a, b T) int { return strings.Compare(key(a), key(b)) })
	if limit := min(cmp.Or(p.Limit, maxPage), maxPage); len(rows) > limit {
		rows, last = rows[:limit], key(rows[limit-1])
	}
	page.Next = base64.RawURLEncoding.EncodeToString([]byte(last))
	return rows, page
}
