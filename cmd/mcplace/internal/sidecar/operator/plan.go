package operator

import (
	"context"
	"fmt"
	"slices"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// Plan places the live leases as saving a proposal would. It changes nothing.
func (o *Operator) Plan(_ context.Context, p api.Proposal) (api.Plan, error) {
	var plan api.Plan
	cfg, fleet := o.Loop.Config()
	if p.Config != "" {
		cfg, plan.Problems = cfg.Reload([]byte(p.Config))
	}
	if p.Envs != "" {
		inFile := slices.DeleteFunc(slices.Clone(fleet.Envs), func(env config.Env) bool { return !o.Added.InFile(env.Name) })
		envs, problems := inFile.Reload([]byte(p.Envs))
		fleet.Envs = o.Added.Beside(envs)
		plan.Problems = append(plan.Problems, problems...)
	}
	if err := config.FileErr(plan.Problems); err != nil {
		return api.Plan{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	var leases []lease.Lease
	work := placement.Work{}
	now := o.Loop.Placement()
	for _, s := range o.Loop.Sessions() {
		leases = append(leases, s.Leases()...)
		work[s.Session] = s.Work
	}
	fleet.Previous = now.Choices()
	plan.Placement = placement.Place(cfg, leases, fleet, work)
	plan.Changes = placement.Diff(now, plan.Placement)
	return plan, nil
}

// Explain says why a server or an instance runs where it does, or does not.
func (o *Operator) Explain(_ context.Context, ref api.Ref) (placement.Explanation, error) {
	cfg := o.Loop.OwnerConfig()
	return placement.Explain(cfg, o.Loop.Placement(), ref.Instance)
}
