package reconcile

import (
	"maps"
	"slices"

	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// OwnerConfig is [Loop.Config] without the fleet, which that copies after each change of an environment.
// It never waits.
func (l *Loop[C]) OwnerConfig() config.Config { return *l.views.config.Load() }

// OfflineEnvs returns the names of the environments whose [EnvStatus] has an
// error, in no order. Those that are online cost it nothing.
func (l *Loop[C]) OfflineEnvs() []string {
	l.probes.mu.Lock()
	defer l.probes.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(l.probes.offline)), maps.Keys(l.probes.unroutable))
}

// Unabridged returns a slot's instance as [Loop.Placement] has it, without the cost of all others.
func (l *Loop[C]) Unabridged(slot placement.Slot) (placement.Instance, bool) {
	l.planMu.Lock()
	defer l.planMu.Unlock()
	return l.planner.table.Unabridged(slot)
}
