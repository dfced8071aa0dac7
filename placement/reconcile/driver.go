package reconcile

import (
	"context"
	"errors"

	"github.com/mcplace/mcplace/lease/secret"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// A Driver starts instances. A *connect.Connector is one.
type Driver[C Conn] interface {
	// Start returns once the instance can take calls. If it fails, or ctx ends
	// first, it leaves nothing running. Ending ctx later has no effect. Vars
	// are those of the instance's session.
	Start(ctx context.Context, in placement.Instance, vars map[string]secret.Value) (C, error)
}

// A Conn is one run of an instance.
type Conn interface {
	// Update hands the run its latest policy, limits and vars. It must not block.
	Update(in placement.Instance, vars map[string]secret.Value)
	// Wait returns when the run can take no more calls, and says why.
	Wait() error
	// Stop ends the run, by force once ctx ends, and returns when nothing of it
	// is left. It is called once for every run, also after Wait has returned.
	Stop(ctx context.Context) (forced bool, err error)
}

// A Prober tells which environments are online. If a [Driver] is one, the loop
// runs a Probe for each environment and places by what it reports.
type Prober interface {
	// Probe watches the last environment of route until ctx ends. It reports
	// why the environment is offline, or nil when it is online.
	Probe(ctx context.Context, route config.Route, report func(error))
}

// ErrSignIn marks a failure that only a person's login can mend. An instance
// whose start or run fails with it waits in [SignIn] and is not retried.
var ErrSignIn = errors.New("sign-in needed")
