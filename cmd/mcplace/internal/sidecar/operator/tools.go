package operator

import (
	"context"
	"fmt"
	"slices"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/internal/text/lookup"
	"github.com/mcplace/mcplace/mcpadapter"
	"github.com/mcplace/mcplace/placement/config"
)

// Tools lists what servers have offered. Definitions come only with Changed or Tool.
func (o *Operator) Tools(_ context.Context, f api.ToolFilter) (api.ToolList, error) {
	if err := checkFilter("state", f.State, mcpadapter.ToolApproved, mcpadapter.ToolProposed, mcpadapter.ToolWithheld, mcpadapter.ToolWithdrawn); err != nil {
		return api.ToolList{}, err
	}
	all, err := o.tools(f.Server, f.Tool)
	if err != nil {
		return api.ToolList{}, err
	}
	cfg := o.Loop.OwnerConfig()
	costs := listCosts(cfg, all)
	all = slices.DeleteFunc(all, func(t mcpadapter.Tool) bool {
		toReview := t.Changed && t.State != mcpadapter.ToolWithdrawn
		if f.Changed && !toReview {
			return true
		}
		return !matches(f.State, t.State)
	})
	items, page, err := paginate(all, func(t mcpadapter.Tool) string { return t.Server + "\x00" + t.Name }, f.Paging)
	if !f.Changed && f.Tool == "" {
		for i := range items {
			items[i].Definition = nil
			items[i].Baseline = nil
		}
	}
	list := api.ToolList{Tools: items, Page: page}
	if f.Tool == "" { // otherwise no server's whole list was read
		list.Costs = costsOfPage(costs, items)
	}
	return list, err
}

// tools returns the tools that fit both names. An empty name fits all, and any other must fit one.
func (o *Operator) tools(server, tool string) ([]mcpadapter.Tool, error) {
	var servers, names []string
	found := o.Adapter.ToolsOf(func(name string, _ config.Approval) bool {
		servers = append(servers, name)
		return matches(server, name)
	})
	for _, t := range found {
		names = append(names, t.Name)
	}
	found = slices.DeleteFunc(found, func(t mcpadapter.Tool) bool { return !matches(tool, t.Name) })
	switch {
	case server != "" && len(names) == 0:
		others := slices.DeleteFunc(servers, func(name string) bool { return name == server })
		slices.Sort(others)
		return nil, lookup.Unknown("server with listed tools", server, others)
	case tool != "" && len(found) == 0:
		return nil, lookup.Unknown("tool", tool, names)
	}
	return found, nil
}

// Approve approves exactly that fingerprint, and returns the tool as it is now.
func (o *Operator) Approve(ctx context.Context, v api.Verdict) (mcpadapter.Tool, error) {
	return o.changeApproval(v, func() error { return o.Adapter.Approve(ctx, v.Server, v.Tool, v.Fingerprint) })
}

// Revoke takes back a tool's approvals, and returns it as it is now.
func (o *Operator) Revoke(ctx context.Context, v api.Verdict) (mcpadapter.Tool, error) {
	return o.changeApproval(v, func() error { return o.Adapter.Revoke(ctx, v.Server, v.Tool) })
}

// changeApproval runs act if the tool is known, and returns the tool as that has left it.
func (o *Operator) changeApproval(v api.Verdict, act func() error) (mcpadapter.Tool, error) {
	if v.Server == "" || v.Tool == "" {
		return mcpadapter.Tool{}, fmt.Errorf(`%w: give "server" and "tool"`, ErrInvalid)
	}
	if _, err := o.tools(v.Server, v.Tool); err != nil {
		return mcpadapter.Tool{}, err
	}
	if err := act(); err != nil {
		return mcpadapter.Tool{}, err
	}
	now, err := o.tools(v.Server, v.Tool)
	if err != nil {
		return mcpadapter.Tool{}, err
	}
	return now[0], nil
}
