// Package reconcile keeps running exactly the instances that the live leases
// need. An unrelated change restarts nothing, an edit fails no call, a bad edit
// takes no working server away, one ID never has two runs at once unless the
// first is a [Retirer] that has asked for that, and a lost lease store stops nothing.
//
// A [Loop] compares what is wanted with what runs. It knows nothing of MCP or
// processes: a [Driver] starts instances for it.
package reconcile

// Inside, a pure planner turns each change of the config, the fleet or the leases
// into small batches. Those and all other events go through state.step, which is
// pure too and returns actions, and Loop.apply carries those out. All decisions
// are made in state.settle. Readers get immutable views, and take no lock.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcplace/mcplace/internal/backoff"
	"github.com/mcplace/mcplace/internal/notify"
	"github.com/mcplace/mcplace/internal/taskgroup"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// Options configure a [Loop]. The zero Options work.
type Options struct {
	// Config and Envs are the first ones; [Loop.Configure] sets later ones.
	Config config.Config
	Envs   config.Envs
	// Home is the home directory on the host. Empty means this user's.
	Home string
	// Stopped are slots that begin as if [Loop.Stop] had been called.
	Stopped []placement.Slot
	// Logger gets a line for each change of state. Nil discards them.
	Logger *slog.Logger
	// OnEvent is told of each event as it happens, and also when only an
	// instance's Replaced changes. It is for an index that must never lag behind
	// the loop. Calls wait for it, so it should only take note, and it must not
	// call the Loop. For all else there is [Loop.Events].
	OnEvent func(Event)
}

// A Loop reconciles until [Loop.Shutdown]. It is safe for concurrent use.
type Loop[C Conn] struct {
	driver Driver[C]
	fence  lease.Fencer // nil unless the watcher is one
	store  lease.Store  // likewise
	log    *slog.Logger
	ctx    context.Context // ends when Shutdown has stopped the runs
	cancel context.CancelFunc
	tasks  taskgroup.Group // the watch, the probes, the checks and the log

	// planMu lets one change at a time be placed and applied. It is held for as
	// long as that takes, so no call needs it. It is taken before all other locks.
	planMu  sync.Mutex
	planner *planner
	probes  probes
	// called says that a call has come since the present plan began.
	called atomic.Bool

	// Each event is applied under mu by the goroutine that has it, so a call
	// waits for no other goroutine. No event costs more than a few slots, nothing
	// blocks while mu is held, and the only foreign code that runs under it is
	// Conn.Update and the observer.
	mu          sync.Mutex
	state       *state
	runs        map[runID]*run[C]
	timers      map[placement.Slot]*time.Timer
	observer    func(Event)
	subscribers map[subject]map[*subscriber]struct{}
	// slotChanged wakes the calls that wait for a slot. An entry lasts until it fires.
	slotChanged map[placement.Slot]*notify.Broadcast
	// stopErrors are the failed stops, for Shutdown to report.
	stopErrors []error

	views views[C]
	// progress fires when the revision rises, at a shutdown, and when a run ends during one.
	progress notify.Broadcast
}

// New starts a Loop that follows leases and starts instances with driver. It
// waits for neither.
func New[C Conn](leases lease.Watcher, driver Driver[C], opts Options) *Loop[C] {
	if leases == nil || driver == nil {
		panic("reconcile.New needs a lease store and a driver, such as new(lease.MemStore) and connect.New's")
	}
	if opts.Home == "" {
		opts.Home, _ = os.UserHomeDir()
	}
	random := rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	l := &Loop[C]{
		driver:      driver,
		log:         cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		state:       newState(opts.Stopped, random),
		planner:     newPlanner(cmp.Or(opts.Home, "/")),
		observer:    opts.OnEvent,
		probes:      probes{byName: map[string]*probe{}, offline: map[string]*probe{}, unroutable: map[string]error{}},
		runs:        map[runID]*run[C]{},
		timers:      map[placement.Slot]*time.Timer{},
		subscribers: map[subject]map[*subscriber]struct{}{},
		slotChanged: map[placement.Slot]*notify.Broadcast{},
	}
	l.store, _ = leases.(lease.Store)
	l.fence, _ = leases.(lease.Fencer)
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.views.revision.Store(-1)
	if opts.Logger != nil {
		sub := l.subscribe(everything)
		l.tasks.Go(func() { l.deliver(context.Background(), sub, l.logEvent) })
	}
	l.Configure(opts.Config, opts.Envs)
	l.tasks.Go(func() { l.follow(leases) })
	return l
}

// Configure places the leases by a new config and fleet. It returns once that is
// done, while the starts and stops go on. It costs the sessions that the change
// touches, and no call waits for it. Do not change cfg or envs afterwards.
func (l *Loop[C]) Configure(cfg config.Config, envs config.Envs) {
	l.planMu.Lock()
	defer l.planMu.Unlock()
	plan := l.planner.configure(cfg, envs)
	l.views.config.Store(&cfg)
	l.views.fleet.Store(new(l.planner.fleet()))
	l.carryOut(plan)
}

// SetEnv adds an environment to the fleet, or replaces the one of its name. It
// is [Loop.Configure] at a cost that does not grow with the fleet, and holds
// until the next of those.
func (l *Loop[C]) SetEnv(env config.Env) {
	l.planMu.Lock()
	defer l.planMu.Unlock()
	l.changeFleet(l.planner.setEnv(env))
}

// RemoveEnv is the opposite of [Loop.SetEnv]. It does nothing if there is no such environment.
func (l *Loop[C]) RemoveEnv(name string) {
	l.planMu.Lock()
	defer l.planMu.Unlock()
	l.changeFleet(l.planner.removeEnv(name))
}

// changeFleet needs planMu.
func (l *Loop[C]) changeFleet(plan plan) {
	l.views.fleet.Store(nil)
	l.carryOut(plan)
}

// carryOut needs planMu. Between two batches it lets every call have its turn.
func (l *Loop[C]) carryOut(plan plan) {
	for _, env := range plan.envs {
		l.publishEnv(env)
		l.setProbe(env)
	}
	l.called.Store(false)
	rested := time.Now()
	for batch := range plan.batches {
		l.handle(batch)
		if !batch.more {
			continue
		}
		if !l.called.Load() {
			rested = time.Now() // nobody needs a rest, and none is saved up
		}
		worked := time.Since(rested)
		if worked < maxPlanning {
			runtime.Gosched()
			continue
		}
		backoff.Sleep(l.ctx, min(worked, maxRest))
		rested = time.Now()
	}
}

const (
	// maxPlanning is how long a plan is carried out before it rests for as long, once a call has
	// come. Together with those who hear of its events it would keep two cores from them.
	maxPlanning = 500 * time.Microsecond
	// maxRest is for a process that was suspended meanwhile.
	maxRest = 20 * time.Millisecond
)

// watchBackoff is the wait before a lost watch is opened again.
var watchBackoff = backoff.Policy{Min: 100 * time.Millisecond, Max: 5 * time.Second}

// follow feeds the loop from the store. While the watch is lost, what is known stays.
func (l *Loop[C]) follow(leases lease.Watcher) {
	retries := 0 // since the last update
	for {
		for update, err := range leases.Watch(l.ctx) {
			if err != nil {
				if retries == 0 && l.ctx.Err() == nil {
					l.log.Warn("the lease store cannot be watched; all leases stand until it can", "error", err)
				}
				break
			}
			l.applyUpdate(update)
			retries = 0
		}
		if !watchBackoff.Wait(l.ctx, retries) {
			return
		}
		retries++
	}
}

func (l *Loop[C]) applyUpdate(update lease.Update) {
	l.planMu.Lock()
	defer l.planMu.Unlock()
	l.carryOut(l.planner.lease(update))
	l.views.revision.Store(update.Revision)
	l.progress.Fire()
}

// Sync waits until the loop has placed the store's changes up to revision, such
// as a [lease.Session]'s. Revision 0 waits for the first read of the store.
func (l *Loop[C]) Sync(ctx context.Context, revision int64) error {
	for l.views.revision.Load() < revision {
		progress := l.progress.Next()
		switch {
		case l.views.revision.Load() >= revision: // it has risen since the first look
			return nil
		case l.views.closing.Load():
			return errClosing
		}
		select {
		case <-progress:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// SyncSession waits until the loop has placed s. Unlike [Loop.Sync] it also works
// for a session that has lost its Revision, as by going through JSON.
func (l *Loop[C]) SyncSession(ctx context.Context, s lease.Session) error {
	if s.Revision != 0 || l.store == nil {
		return l.Sync(ctx, s.Revision)
	}
	if v := l.View(s.Session); v != nil && v.Session.Nonce == s.Nonce && slices.Equal(v.Session.Sites, s.Sites) {
		return nil
	}
	stored, err := l.store.Get(ctx, s.Session)
	if err != nil && !errors.Is(err, lease.ErrNotFound) {
		return err
	}
	return l.Sync(ctx, stored.Revision)
}

// Urgency says what a stop waits for.
type Urgency int

// The urgencies.
const (
	Drain Urgency = iota // the calls in flight finish first
	Cut                  // they fail; the program still gets its StopTimeout
	Kill                 // nothing is waited for
)

// Start lifts a [Loop.Stop], and starts the slot's instance at once if it is
// idle, backing off, waiting for a login or a failed edit. Like Stop and Restart
// it does not wait.
func (l *Loop[C]) Start(slot placement.Slot) { l.handle(ordered{slot: slot}) }

// Stop stops the slot's instance, and keeps it and its replacements stopped
// until [Loop.Start]. Call it again to raise the urgency.
func (l *Loop[C]) Stop(slot placement.Slot, urgency Urgency) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.apply(ordered{slot: slot, stop: true, urgency: urgency})
	l.wakeCallers(slot) // a run that drains already shows no change
}

// Restart ends the slot's run and starts another. New calls wait for that. It
// does not lift a [Loop.Stop].
func (l *Loop[C]) Restart(slot placement.Slot, urgency Urgency) {
	l.handle(ordered{slot: slot, restart: true, urgency: urgency})
}

// killTimeout is how long Shutdown waits for what it has killed.
const killTimeout = 3 * time.Second

// Shutdown fails the calls in flight and stops every instance, by force once
// ctx ends. Its error names each instance that could not be stopped, now or earlier.
func (l *Loop[C]) Shutdown(ctx context.Context) error {
	l.mu.Lock()
	l.apply(closed(Cut))
	l.views.closing.Store(true)
	l.progress.Fire()
	l.awaitNoRuns(ctx)
	if len(l.runs) > 0 {
		l.apply(closed(Kill))
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), killTimeout)
		defer cancel()
		l.awaitNoRuns(last)
	}
	errs := l.stopErrors
	for _, r := range l.runs {
		errs = append(errs, r.failure(errors.New("it is still stopping")))
	}
	for _, t := range l.timers {
		t.Stop()
	}
	l.cancel()
	for _, subs := range l.subscribers {
		for sub := range subs {
			sub.more.Fire()
		}
	}
	l.mu.Unlock()
	l.tasks.Close()
	l.tasks.Wait(context.Background())
	return errors.Join(errs...)
}

// awaitNoRuns waits until every run has ended, or ctx has. It needs the lock.
func (l *Loop[C]) awaitNoRuns(ctx context.Context) {
	for len(l.runs) > 0 {
		if err := l.await(ctx, &l.progress); err != nil {
			return
		}
	}
}

func (r *run[C]) failure(err error) error {
	return fmt.Errorf("instance %s of %q on %s could not be stopped: %w", r.in.ID.Short(), r.in.Server, r.in.RunsOn, err)
}
