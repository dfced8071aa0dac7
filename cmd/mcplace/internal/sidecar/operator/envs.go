package operator

import (
	"context"
	"fmt"
	"strings"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/addedenvs"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/search"
	"github.com/mcplace/mcplace/internal/text/lookup"
	"github.com/mcplace/mcplace/internal/text/redact"
	"github.com/mcplace/mcplace/placement/config"
	"github.com/mcplace/mcplace/placement/reconcile"
)

// Envs lists the environments in file order, and then the added ones.
func (o *Operator) Envs(_ context.Context, f api.EnvFilter) (api.EnvList, error) {
	if err := checkFilter("state", f.State, "online", "offline"); err != nil {
		return api.EnvList{}, err
	}
	after, limit, err := window(f.Paging)
	if err != nil {
		return api.EnvList{}, err
	}
	filter := addedenvs.Filter{Label: f.Label, Search: search.For(f.Search), OnlyNames: f.State == "offline"}
	if f.State != "" {
		filter.Names = o.Loop.OfflineEnvs()
	}
	rows, total := o.Added.List(filter, after, limit+1)
	rows, page := cut(rows, total, func(row addedenvs.Row) string { return row.Key }, f.Paging)
	items := []api.Env{}
	for _, row := range rows {
		st := o.envStatus(*row.Env)
		if matches(f.State, envState(st)) { // or else it has changed this very moment
			items = append(items, o.describeEnv(st))
		}
	}
	return api.EnvList{Envs: items, Page: page}, nil
}

// Env returns one environment.
func (o *Operator) Env(_ context.Context, ref api.EnvRef) (api.Env, error) {
	st, err := o.findEnv(ref.Env)
	if err != nil {
		return api.Env{}, err
	}
	return o.describeEnv(st), nil
}

// findEnv returns the environment with a name, or else with an id.
func (o *Operator) findEnv(nameOrID string) (reconcile.EnvStatus, error) {
	if st, ok := o.Loop.Env(nameOrID); ok {
		return st, nil
	}
	found := o.Added.Find(nameOrID)
	var names []string
	switch len(found) {
	case 0:
		rows, total := o.Added.List(addedenvs.Filter{}, "", lookup.MaxListed)
		for _, row := range rows {
			names = append(names, row.Env.Name)
		}
		return reconcile.EnvStatus{}, lookup.UnknownAmong("environment", nameOrID, names, total)
	case 1:
		return o.envStatus(found[0]), nil
	}
	for _, env := range found {
		names = append(names, env.Name)
	}
	return reconcile.EnvStatus{}, lookup.Ambiguous("environment", nameOrID, names)
}

// envStatus returns that of an environment which the fleet had a moment ago.
func (o *Operator) envStatus(env config.Env) reconcile.EnvStatus {
	st, _ := o.Loop.Env(env.Name)
	st.Env = env
	return st
}

func (o *Operator) describeEnv(st reconcile.EnvStatus) api.Env {
	e := DescribeEnv(st)
	e.Instances = o.Inventory.PlacedOn(e.Name)
	e.Added = o.Added.Has(e.Name)
	return e
}

func envState(st reconcile.EnvStatus) string {
	if st.Err != nil {
		return "offline"
	}
	return "online"
}

// DescribeEnv returns an environment without its count of instances.
func DescribeEnv(st reconcile.EnvStatus) api.Env {
	env := st.Env
	e := api.Env{
		Name:         env.Name,
		ID:           env.ID,
		Type:         env.Type,
		Target:       strings.Join(redact.Args(env.Command), " "),
		Via:          env.Via,
		State:        envState(st),
		Probed:       st.Probed,
		Error:        errorText(st.Err),
		Since:        st.Since,
		Labels:       env.Labels,
		MaxInstances: env.MaxInstances,
	}
	if env.Type == config.EnvSSH {
		e.Target = strings.TrimPrefix(env.User+"@"+env.Host, "@")
		if env.Port != 0 {
			e.Target += fmt.Sprintf(":%d", env.Port)
		}
	}
	return e
}
