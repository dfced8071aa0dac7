package operator

import (
	"context"
	"maps"
	"slices"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/inventory"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/search"
	"github.com/mcplace/mcplace/internal/text/lookup"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
)

// Sessions lists the live sessions by name.
func (o *Operator) Sessions(_ context.Context, f api.SessionFilter) (api.SessionList, error) {
	after, limit, err := window(f.Paging)
	if err != nil {
		return api.SessionList{}, err
	}
	filter := inventory.SessionFilter{At: lease.Location{Env: f.Env, Cwd: f.Cwd}, Search: search.For(f.Search), WithErrors: f.WithErrors}
	names, total := o.Inventory.FindSessions(filter, after, limit+1)
	names, page := cut(names, total, func(name string) string { return name }, f.Paging)
	items := []api.Session{}
	for _, name := range names {
		if s, live := o.Loop.Session(name); live {
			items = append(items, o.sessionSummary(s))
		}
	}
	return api.SessionList{Sessions: items, Page: page}, nil
}

func sessionKey(s api.Session) string { return s.Session }

// Session returns one session in full.
func (o *Operator) Session(ctx context.Context, ref api.SessionRef) (api.SessionDetail, error) {
	s, ok := o.Loop.Session(ref.Session)
	if !ok {
		names, total := o.Inventory.Sessions(lease.Location{}, "", lookup.MaxListed)
		return api.SessionDetail{}, lookup.UnknownAmong("session", ref.Session, names, total)
	}
	placed, _ := o.Loop.PlacementOf(s)
	detail := api.SessionDetail{
		Session:  o.sessionSummary(s),
		ListWait: s.ListWait.Seconds(),
		Work:     append([]string{}, s.Work...),
		Vars:     append([]string{}, slices.Sorted(maps.Keys(s.Vars))...),
		Leases:   append([]placement.Assignment{}, placed.Leases...),
	}
	if stored, err := o.Store.Get(ctx, ref.Session); err == nil { // only the store hears of renewals
		detail.Expires = stored.Expires
	}
	return detail, nil
}

func (o *Operator) sessionSummary(s lease.Session) api.Session {
	summary := api.Session{
		Session:   s.Session,
		Holder:    s.Holder,
		Node:      o.Node,
		TTL:       s.TTL.Seconds(),
		ReadOnly:  s.ReadOnly,
		Attached:  s.Attached,
		NeedVars:  s.VarsLost(),
		Locations: []lease.Location{},

		Selection:  s.Selection,
		ToolSearch: s.ToolSearch,
		Client:     s.Client,
	}
	for _, site := range s.Sites {
		summary.Locations = append(summary.Locations, site.Location)
	}
	if v := o.Loop.View(s.Session); v != nil {
		for _, a := range v.Placement.Leases {
			room := api.InSummary - len(summary.Errors)
			summary.Errors = append(summary.Errors, a.Errors[:min(len(a.Errors), room)]...)
		}
	}
	if s.Profile != "" {
		cfg := o.Loop.OwnerConfig()
		profile := cfg.Profiles[s.Profile]
		summary.ReadOnly = summary.ReadOnly || profile.ReadOnly
		summary.ToolSearch = summary.ToolSearch || profile.ToolSearch
	}
	return summary
}
