package remote

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mcplace/mcplace/connect/internal/shell"
	"github.com/mcplace/mcplace/internal/backoff"
	"github.com/mcplace/mcplace/internal/notify"
	"github.com/mcplace/mcplace/internal/urgent"
	"github.com/mcplace/mcplace/placement/config"
)

// offlineBackoff spaces the probes of an environment that is offline.
var offlineBackoff = backoff.Policy{Min: time.Second, Max: 30 * time.Second, Jitter: 0.25}

// onlineInterval returns the time until an unused environment that is online is probed again. It
// grows with a large fleet, whose probes would otherwise take whole cores while nothing happens.
func onlineInterval(fleetSize int64) time.Duration {
	const least, perEnv = 2 * time.Minute, 200 * time.Millisecond
	interval := max(least, time.Duration(fleetSize)*perEnv)
	return backoff.Policy{Min: interval, Max: interval, Jitter: 0.25}.Delay(0)
}

// A watcher is one call of Watch. Its fields are guarded by the pool's lock.
type watcher struct {
	wakeup notify.Wakeup
	// probeNeeded is set when a link was lost or a start could not get through, and
	// silenceErr too if that has already shown the environment to be offline.
	probeNeeded bool
	silenceErr  error
}

// notifyWatchers tells the watchers that a link has come or gone.
func (s *envState) notifyWatchers() {
	for _, w := range s.watchers {
		w.wakeup.Send()
	}
}

// requestProbe asks the watchers for a probe at once.
func (s *envState) requestProbe(cause error) {
	for _, w := range s.watchers {
		w.probeNeeded = true
		if errors.Is(cause, shell.ErrSilent) {
			w.silenceErr = cause
		}
	}
	s.notifyWatchers()
}

// live reports whether any link is open.
func (s *envState) live() bool {
	return slices.ContainsFunc(s.links, func(l *link) bool { return l.opened && !l.ended() })
}

// Watch reports why the route's last environment is offline, or nil, at first
// and at each change, until ctx ends. While a link is open, it alone decides.
func (p *Pool) Watch(ctx context.Context, route config.Route, report func(error)) {
	p.watches.Add(1)
	defer p.watches.Add(-1)
	revision := route.Revision()
	w := &watcher{wakeup: notify.NewWakeup(), probeNeeded: true}
	p.withEnv(revision, func(env *envState) { env.watchers = append(env.watchers, w) })
	defer p.withEnv(revision, func(env *envState) {
		env.watchers = slices.DeleteFunc(env.watchers, func(other *watcher) bool { return other == w })
	})
	prober := &prober{
		wakeup:    w.wakeup,
		pacer:     p.pacer,
		fleetSize: p.watches.Load,
		status:    func(reset bool) linkStatus { return p.linkStatus(revision, w, reset) },
		probe:     func() error { return p.probe(ctx, route) },
		report:    func(err error) { report(p.withRetry(revision, err)) },
	}
	prober.run(ctx)
}

// withRetry gives a refusal the method Retry, by which a call asks for a new try.
func (p *Pool) withRetry(revision string, err error) error {
	if !errors.As(err, new(*refusalError)) {
		return err
	}
	return &retryableError{err: err, retry: func() {
		p.askAgain(err)
		p.withEnv(revision, func(env *envState) { env.requestProbe(nil) })
	}}
}

func (p *Pool) isWatched(route config.Route) bool {
	watched := false
	p.withEnv(route.Revision(), func(env *envState) { watched = len(env.watchers) > 0 })
	return watched
}

func (p *Pool) linkStatus(revision string, w *watcher, reset bool) linkStatus {
	var status linkStatus
	p.withEnv(revision, func(env *envState) {
		status = linkStatus{live: env.live(), probeNeeded: w.probeNeeded, silenceErr: w.silenceErr}
		if reset {
			w.probeNeeded = false
			w.silenceErr = nil
		}
	})
	return status
}

// A linkStatus is what the links say of an environment.
type linkStatus struct {
	live, probeNeeded bool
	silenceErr        error
}

// A prober decides when to probe and what to report. One goroutine runs it.
type prober struct {
	wakeup    <-chan struct{}
	pacer     pacer
	fleetSize func() int64
	status    func(reset bool) linkStatus // reset clears probeNeeded and silenceErr
	probe     func() error
	report    func(error)

	reported *string     // the text of the last report: "" for online, and nil before the first
	failures int         // offline states in a row
	timer    *time.Timer // for the next probe
}

func (p *prober) run(ctx context.Context) {
	p.timer = time.NewTimer(onlineInterval(p.fleetSize()))
	defer p.timer.Stop()
	due := false
	for {
		status := p.status(true)
		switch {
		case status.live:
			p.setState(nil)
		case status.probeNeeded || due:
			if status.silenceErr != nil {
				p.setState(status.silenceErr) // at once: the probe would only wait out another timeout
			}
			routine := due || p.reported == nil && !urgent.Marked(ctx)
			err := p.probeInTurn(ctx, routine)
			if ctx.Err() != nil {
				return
			}
			if p.status(false).live {
				err = nil // a link has opened meanwhile, and it decides
			}
			p.setState(err)
		}
		select {
		case <-p.wakeup:
			due = false
		case <-p.timer.C:
			due = true
		case <-ctx.Done():
			return
		}
	}
}

// probeInTurn probes at once, unless it is routine.
func (p *prober) probeInTurn(ctx context.Context, routine bool) error {
	if routine {
		done := p.pacer.awaitTurn(ctx, p.wakeup)
		defer done()
		// The wait may have taken a wakeup, and this probe answers whoever sent it.
		if status := p.status(true); status.live || ctx.Err() != nil {
			return nil
		}
	}
	return p.probe()
}

// setState reports a state if it is new, and sets the time of the next probe.
func (p *prober) setState(err error) {
	text := ""
	if err == nil {
		p.failures = 0
		p.timer.Reset(onlineInterval(p.fleetSize()))
	} else {
		text = err.Error()
		p.timer.Reset(offlineBackoff.Delay(p.failures))
		p.failures++
	}
	if p.reported == nil || *p.reported != text {
		p.reported = &text
		p.report(err)
	}
}

// probe opens a link and closes it again. An SSH server is only greeted, unless
// its last login has failed. Even then it is asked for no shell, or a jump host
// that gives none would take all behind it offline.
func (p *Pool) probe(ctx context.Context, route config.Route) error {
	purpose := greeting
	if _, failed := p.lastFailure(route.Revision()); failed {
		purpose = tunnels
	}
	return p.newLink(route, purpose).openAndClose(ctx, noTrace)
}

func (l *link) openAndClose(ctx context.Context, done trace) error {
	defer shell.RunCleanup(l.close)
	return l.open(ctx, done)
}
