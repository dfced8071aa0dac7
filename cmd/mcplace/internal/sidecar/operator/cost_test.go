package operator_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/internal/text/lookup"
	"github.com/mcplace/mcplace/placement"
)

// addEnvs adds or replaces n environments whose via is gone, so that they are offline with no probe.
func (r *rig) addEnvs(n int) {
	for i := range n {
		text := `{"type": "exec", "command": ["env"], "via": "gone", "labels": {"pool": "ci"}}`
		r.Added.Apply(fmt.Sprintf("box%04d", i), fmt.Appendf(nil, `{"version": 1, "text": %q}`, text))
	}
}

func TestRemovingAnEnvironmentLeavesNoGapBetweenPages(t *testing.T) {
	r := newRig(t, nil)
	r.addEnvs(4)
	first := must(r.Envs(r.ctx, api.EnvFilter{Paging: api.Paging{Limit: 2}}))
	must(r.Added.Delete(r.ctx, first.Envs[0].Name))
	rest := must(r.Envs(r.ctx, api.EnvFilter{Paging: api.Paging{After: first.Next}}))
	equal(t, "the second page", names(rest.Envs, envName), "box0002 box0003")
	equal(t, "those with no route", must(r.Envs(r.ctx, api.EnvFilter{State: "offline"})).Total, 3)
}

func TestAnUnknownNameAmongManyCountsTheRest(t *testing.T) {
	r := newRig(t, nil)
	r.addEnvs(25)
	_, err := r.Env(r.ctx, api.EnvRef{Env: "other"})
	fails(t, err, lookup.ErrUnknown, "box0018, box0019 and 5 more")
}

func TestTheOperatorIsToldTheWholeFleetOfAnUnplacedInstance(t *testing.T) {
	r := newRig(t, nil)
	r.configure(servers{"s": program(`{"shared": true, "runOn": {"env": "other"}}`)}, "{}")
	r.addEnvs(12)
	r.lease("a")
	spec := must(r.Instance(r.ctx, api.Ref{Instance: "s"})).Spec
	why, unplaced := spec.Connect.(*placement.Unplaced)
	if !unplaced || !strings.Contains(why.Reason, "box0000") {
		t.Fatalf("got %+v", spec.Connect)
	}
	equal(t, "the reason", why.Reason, r.Loop.Placement().Instances[0].Connect.(*placement.Unplaced).Reason)

	r.lease("b")
	if told := r.Loop.View("b").Placement.Instances[0].Connect.(*placement.Unplaced); strings.Contains(told.Reason, "box0000") {
		t.Errorf("a later session is told %s", told.Reason)
	}
}

// It is not parallel, since it counts what the whole process allocates.
func TestAReadAfterAChangeDoesNotCopyTheFleet(t *testing.T) {
	r := newSerialRig(t, nil)
	reads := map[string]func(){
		"a row":           func() { must(r.Envs(r.ctx, api.EnvFilter{Paging: api.Paging{Limit: 1}})) },
		"a label's row":   func() { must(r.Envs(r.ctx, api.EnvFilter{Label: "pool=ci", Paging: api.Paging{Limit: 1}})) },
		"an unknown name": func() { _, _ = r.Env(r.ctx, api.EnvRef{Env: "other"}) },
		"a project":       func() { _, _ = r.ProjectFiles(r.ctx, api.ProjectRef{Env: "other", Dir: "/w"}) },
		"the tools":       func() { must(r.Tools(r.ctx, api.ToolFilter{})) },
	}
	const envs = 2000
	r.addEnvs(envs)
	for name, read := range reads {
		var costs []uint64
		for range 5 {
			r.addEnvs(1)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			read()
			runtime.ReadMemStats(&after)
			costs = append(costs, after.TotalAlloc-before.TotalAlloc)
		}
		if least := slices.Min(costs); least > 8*envs {
			t.Errorf("%s takes %d bytes", name, least)
		}
	}
}
