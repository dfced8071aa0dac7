package operator

import (
	"math"
	"slices"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/inventory"
	"github.com/mcplace/mcplace/internal/serverkey"
	"github.com/mcplace/mcplace/mcpadapter"
	"github.com/mcplace/mcplace/placement"
)

// ToReview lists the changed tools of the servers that exist now, the most urgent first,
// and counts those that await approval. A server that is gone keeps its record, so
// that its changes still await approval if it returns.
func (o *Operator) ToReview(p api.Paging) (list api.ToolList, proposed int, err error) {
	exists := o.serverExists()
	var changed []mcpadapter.Tool
	for _, t := range o.Adapter.Tools() {
		if !t.Changed || t.State == mcpadapter.ToolWithdrawn || !exists(t.Server) {
			continue
		}
		changed = append(changed, t)
		if t.State == mcpadapter.ToolProposed {
			proposed++
		}
	}
	list.Tools, list.Page, err = paginate(changed, urgencyKey, p)
	return list, proposed, err
}

// urgencyKey puts those first that await approval, and then those that are no longer read-only.
func urgencyKey(t mcpadapter.Tool) string {
	rank := []byte("11")
	if t.State == mcpadapter.ToolProposed {
		rank[0] = '0'
	}
	if t.Escalation {
		rank[1] = '0'
	}
	return string(rank) + t.Server + "\x00" + t.Name
}

// serverExists returns the test of whether a [mcpadapter.Tool]'s server is in
// the config, or in the project of a live session.
func (o *Operator) serverExists() func(server string) bool {
	cfg := o.Loop.OwnerConfig()
	var unread []string // the names of projects' servers whose instances are not in live yet
	for group := range o.Inventory.Groups() {
		if group.Source == placement.SourceProject && !slices.Contains(unread, group.Server) {
			unread = append(unread, group.Server)
		}
	}
	live := map[string]bool{}
	return func(server string) bool {
		if _, owned := cfg.Servers[server]; owned {
			return true
		}
		candidate := func(name string) bool { return serverkey.MayBeProjects(server, name) }
		for _, name := range unread {
			if !candidate(name) {
				continue
			}
			rows, _ := o.Inventory.Instances(inventory.Filter{Server: name}, inventory.Row{}, math.MaxInt)
			for _, row := range rows {
				if row.Source == placement.SourceProject {
					live[serverkey.Of(row.Slot)] = true
				}
			}
		}
		unread = slices.DeleteFunc(unread, candidate)
		return live[server]
	}
}
