package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/mcplace/mcplace/internal/notify"
	"github.com/mcplace/mcplace/internal/urgent"
	"github.com/mcplace/mcplace/placement/config"
)

// probes has one probe for each environment that can be reached, if the driver is a [Prober].
type probes struct {
	// mu guards the maps and each probe's status. Writers hold planMu too, so
	// that the planner hears of each change in the same order.
	mu      sync.Mutex
	byName  map[string]*probe
	offline map[string]*probe
	// unroutable says why an environment has no route, and so no probe.
	unroutable map[string]error
}

// A probe follows one revision of one environment.
type probe struct {
	route    config.Route
	revision string
	status   EnvStatus // without its Env
	// A round is one call of Prober.Probe. Cancel ends the present one.
	cancel context.CancelFunc
	// round counts those that have begun, and answered is the last that has reported.
	round, answered int
	// waiters are the calls of [Loop.Probe] that wait. While there are any, no round
	// is cut short before it reports, or a steady stream of them would get no answer.
	waiters int
	// again says that a new round is to follow the present one's report.
	again   bool
	changed notify.Broadcast // it has answered, or is gone
}

// Envs returns the environments, in order.
func (l *Loop[C]) Envs() []EnvStatus {
	envs := l.fleet().Envs
	all := make([]EnvStatus, len(envs))
	for i, env := range envs {
		all[i] = l.probes.statusOf(env)
	}
	return all
}

// Env returns the environment of this name, at a cost that does not grow with the fleet.
func (l *Loop[C]) Env(name string) (EnvStatus, bool) {
	env, ok := l.views.envs.Load(name)
	if !ok {
		return EnvStatus{}, false
	}
	return l.probes.statusOf(env), true
}

// OfflineEnvs returns the names of the environments whose [EnvStatus] has an
// error, in no order. Those that are online cost it nothing.
func (l *Loop[C]) OfflineEnvs() []string {
	l.probes.mu.Lock()
	defer l.probes.mu.Unlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(l.probes.offline)), maps.Keys(l.probes.unroutable))
}

func (ps *probes) statusOf(env config.Env) EnvStatus {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	st := EnvStatus{Err: ps.unroutable[env.Name]}
	if p := ps.byName[env.Name]; p != nil {
		st = p.status
	}
	st.Env = env
	return st
}

// setProbe has an environment that may have changed probed as the planner has it now. It needs planMu.
func (l *Loop[C]) setProbe(env string) {
	prober, ok := l.driver.(Prober)
	if !ok || l.views.closing.Load() {
		return
	}
	m := l.planner.machines.Named(env)
	l.probes.mu.Lock()
	defer l.probes.mu.Unlock()
	if old := l.probes.byName[env]; old != nil {
		if m != nil && m.Revision == old.revision {
			return
		}
		old.cancel()
		old.changed.Fire()
		delete(l.probes.byName, env)
		delete(l.probes.offline, env)
	}
	delete(l.probes.unroutable, env)
	if m == nil {
		return
	}
	if m.Route == nil {
		l.probes.unroutable[env] = errors.New(m.Why)
		return
	}
	p := &probe{route: m.Route, revision: m.Revision, status: EnvStatus{Since: time.Now()}}
	l.probes.byName[env] = p
	l.startProbe(l.ctx, prober, env, p)
}

// startProbe needs planMu and probes.mu.
func (l *Loop[C]) startProbe(ctx context.Context, prober Prober, env string, p *probe) {
	ctx, cancel := context.WithCancel(ctx)
	p.cancel = cancel
	p.round++
	p.again = false
	report := func(err error) { l.probed(ctx, env, p, err) }
	l.tasks.Go(func() { prober.Probe(ctx, p.route, report) })
}

// Probe has the environment of this name probed now, and not at its next turn.
// It returns why that is offline, or nil, once the leases are placed by the answer.
func (l *Loop[C]) Probe(ctx context.Context, env string) error {
	p, round, err := l.probeAnew(env)
	if p == nil {
		return err
	}
	defer l.probes.leave(p)
	for {
		l.probes.mu.Lock()
		next := p.changed.Next()
		gone := l.probes.byName[env] != p
		answered := p.answered >= round
		err := p.status.Err
		l.probes.mu.Unlock()
		switch {
		case gone:
			return l.Probe(ctx, env)
		case answered:
			return err
		}
		select {
		case <-next:
		case <-l.ctx.Done():
			return errClosing
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// probeAnew has an environment's probe begin a new round, which reports at once, and
// enters the caller as its waiter. It returns neither a probe nor an error if the driver has none.
func (l *Loop[C]) probeAnew(env string) (p *probe, round int, err error) {
	l.planMu.Lock()
	defer l.planMu.Unlock()
	m := l.planner.machines.Named(env)
	_, isProber := l.driver.(Prober)
	switch {
	case m == nil:
		return nil, 0, fmt.Errorf("environment %q is unknown", env)
	case m.Route == nil:
		return nil, 0, errors.New(m.Why)
	case l.views.closing.Load():
		return nil, 0, errClosing
	case !isProber:
		return nil, 0, nil
	}
	l.probes.mu.Lock()
	defer l.probes.mu.Unlock()
	p = l.probes.byName[env]
	round = p.round + 1
	if p.waiters > 0 && p.answered < p.round {
		p.again = true
	} else {
		l.restartProbe(env, p)
	}
	p.waiters++
	return p, round, nil
}

// restartProbe begins a round that somebody has asked for. It needs planMu and probes.mu.
func (l *Loop[C]) restartProbe(env string, p *probe) {
	p.cancel()
	l.startProbe(urgent.Mark(l.ctx), l.driver.(Prober), env, p)
}

func (ps *probes) leave(p *probe) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.waiters--
}

// probed records a probe's report. If it changes whether the environment is
// online, whatever depends on that is placed again.
func (l *Loop[C]) probed(ctx context.Context, env string, p *probe, err error) {
	l.planMu.Lock()
	// A probe that was cancelled speaks of a revision that is gone.
	flipped := false
	if ctx.Err() == nil {
		flipped = l.probes.record(env, p, err)
	}
	if flipped {
		l.changeFleet(l.planner.setOffline(env, err != nil))
	}
	l.reported(ctx, env, p)
	l.planMu.Unlock()

	switch {
	case flipped && err == nil:
		l.log.Info("environment online", "env", env)
	case flipped:
		l.log.Warn("environment offline", "env", env, "error", err)
	}
}

// reported wakes those who wait for a report, which has been placed by now. It needs planMu.
func (l *Loop[C]) reported(ctx context.Context, env string, p *probe) {
	l.probes.mu.Lock()
	defer l.probes.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	p.answered = p.round
	p.changed.Fire()
	if p.again && !l.views.closing.Load() {
		l.restartProbe(env, p)
	}
}

// record reports whether the environment has gone offline or come back.
func (ps *probes) record(env string, p *probe, err error) (flipped bool) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	flipped = (err == nil) != (p.status.Err == nil)
	p.status.Probed = true
	p.status.Err = err
	if flipped {
		p.status.Since = time.Now()
	}
	if err == nil {
		delete(ps.offline, env)
	} else {
		ps.offline[env] = p
	}
	return flipped
}

// withCause adds to the refusal of an unplaced instance why its environment is
// offline, which placement cannot know. It passes the call on to that
// environment's probe, or to all that are offline if the choice was open and env is empty.
func (ps *probes) withCause(err error, env string) error {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if env == "" {
		for _, p := range ps.offline {
			p.retry()
		}
	}
	p := ps.offline[env]
	if p == nil {
		return err
	}
	p.retry()
	return fmt.Errorf("%w. The last probe said: %w", err, p.status.Err)
}

func (p *probe) retry() {
	var r interface{ Retry() }
	if errors.As(p.status.Err, &r) {
		r.Retry()
	}
}
