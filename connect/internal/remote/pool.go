// Package remote runs programs on environments, over links that they share. A
// link closes with its last user, and one that hangs delays no other.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcplace/mcplace/connect/internal/shell"
	"github.com/mcplace/mcplace/placement/config"
)

const (
	defaultSilenceTimeout = 30 * time.Second
	// channelsPerConnection is sshd's default MaxSessions, less the keeper's channel.
	channelsPerConnection = 9
)

var errUnused = errors.New("the link is no longer used")

// A Pool holds the links to all environments. It needs no closing.
type Pool struct {
	environ []string
	exec    Exec // may be nil
	pacer   pacer
	// watches counts the calls of Watch that are under way.
	watches atomic.Int64

	// mu guards what follows, and the counts and flags of each link, watcher and reader.
	// It is a leaf, and is never held while the network is waited for.
	mu           sync.Mutex
	envs         map[string]*envState    // by revision
	dialLimiters map[string]*dialLimiter // by the way to a server
	failures     map[string]loginFailure // by revision
	readers      map[string]*reader      // by revision
}

// An envState is one environment's links, and those who watch it.
type envState struct {
	links    []*link
	watchers []*watcher
}

// New returns a Pool that finds SSH's files and runs launchers with environ.
// Exec may be nil.
func New(environ []string, exec Exec) *Pool {
	return &Pool{
		environ:      environ,
		exec:         exec,
		pacer:        newPacer(),
		envs:         map[string]*envState{},
		dialLimiters: map[string]*dialLimiter{},
		failures:     map[string]loginFailure{},
		readers:      map[string]*reader{},
	}
}

func (p *Pool) getenv(name string) string {
	for _, kv := range slices.Backward(p.environ) {
		if value, ok := strings.CutPrefix(kv, name+"="); ok {
			return value
		}
	}
	return ""
}

func last(route config.Route) config.Env { return route[len(route)-1] }

func silenceTimeout(route config.Route) time.Duration {
	return cmp.Or(last(route).SilenceTimeout, defaultSilenceTimeout)
}

// withEnv runs f on an environment's state under the lock, and forgets one that nobody uses.
func (p *Pool) withEnv(revision string, f func(*envState)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	env := p.envs[revision]
	if env == nil {
		env = &envState{}
		p.envs[revision] = env
	}
	f(env)
	if len(env.links) == 0 && len(env.watchers) == 0 {
		delete(p.envs, revision)
	}
}

// Start runs the program that plan returns on the route's last environment.
// Its errors do not name that environment.
//
// If the launcher passes its environment on, environ takes the place of the
// pool's for this program, unless it is nil. Any other launcher keeps the pool's,
// since that may decide which machine it reaches, as DOCKER_HOST does.
func (p *Pool) Start(ctx context.Context, route config.Route, environ []string, stderr io.Writer, plan shell.Plan) (*shell.Process, error) {
	for {
		l, err := p.acquire(ctx, route, programs)
		if err != nil {
			if !p.isWatched(route) {
				p.askAgain(err) // with no watcher to pass calls on, a start is all that can ask
			}
			return nil, err
		}
		gotShell := false
		launch := func(ctx context.Context, stderr io.Writer) (shell.Stream, error) {
			return l.launchProgramShell(ctx, environ, stderr)
		}
		process, err := l.keeper.Start(ctx, launch, stderr, func(s *shell.Shell) (shell.Command, error) {
			gotShell = true
			return plan(s)
		}, l.release)
		if errors.Is(err, errFull) {
			continue // on another link
		}
		if err != nil && !gotShell && ctx.Err() == nil {
			// It is not the program that failed, so the environment may be offline.
			p.withEnv(l.revision, func(env *envState) { env.requestProbe(nil) })
		}
		return process, err
	}
}

// launchProgramShell is launch that learns how many channels the server allows.
func (l *link) launchProgramShell(ctx context.Context, environ []string, stderr io.Writer) (shell.Stream, error) {
	if !l.keeper.Inherits() {
		environ = nil
	}
	stream, err := l.launch(ctx, environ, stderr)
	if errors.Is(err, errRefused) {
		return nil, l.refused()
	}
	if err != nil {
		return nil, err
	}
	l.used.Store(true)
	return stream, nil
}

// acquire returns an open link that counts the caller as a user, who must release it.
func (p *Pool) acquire(ctx context.Context, route config.Route, purpose purpose) (*link, error) {
	var l *link
	p.withEnv(route.Revision(), func(env *envState) {
		l = env.linkWithRoom(purpose, silenceTimeout(route))
		if l == nil {
			l = p.newLink(route, purpose)
			env.links = append(env.links, l)
			go l.run()
		}
		l.users++
	})
	select {
	case <-l.ready:
	case <-ctx.Done():
		l.release()
		return nil, context.Cause(ctx)
	}
	if l.err != nil {
		l.release()
		return nil, l.err
	}
	return l, nil
}

// linkWithRoom returns a link that can take one more such user, or nil. It may still be opening.
func (s *envState) linkWithRoom(purpose purpose, silenceTimeout time.Duration) *link {
	for _, l := range s.links {
		suits := l.purpose == purpose && l.liveness.SilenceTimeout == silenceTimeout
		if suits && l.users < l.maxUsers && !l.ended() {
			return l
		}
	}
	return nil
}

// run opens a link of the pool, watches it until it ends, and closes it. No caller's context owns it.
func (l *link) run() {
	l.err = l.open(l.liveness.Ctx, noTrace)
	if l.err == nil {
		l.pool.withEnv(l.revision, func(env *envState) {
			l.opened = true
			env.notifyWatchers()
		})
	}
	close(l.ready)
	if l.err == nil {
		l.liveness.Run()
	} else {
		l.liveness.Cancel(l.err)
	}

	cause := context.Cause(l.liveness.Ctx)
	l.pool.withEnv(l.revision, func(env *envState) {
		env.links = slices.DeleteFunc(env.links, func(other *link) bool { return other == l })
		endedInOrder := l.opened && errors.Is(cause, errUnused)
		if endedInOrder {
			env.notifyWatchers()
		} else {
			env.requestProbe(cause)
		}
	})
	l.close()
}

// release ends one user's use of the link, and closes it after the last.
func (l *link) release() {
	l.pool.mu.Lock()
	l.users--
	unused := l.users == 0
	if unused {
		l.liveness.Cancel(errUnused) // under the lock, so that nobody acquires it meanwhile
	}
	l.pool.mu.Unlock()
	if unused {
		shell.RunCleanup(func() { <-l.closed })
	}
}

var errFull = errors.New("the connection has no channel left")

// refused is called when the server would not open one more channel. The link
// keeps the users it has, and the caller gets errFull if another may do better.
func (l *link) refused() error {
	l.pool.mu.Lock()
	defer l.pool.mu.Unlock()
	l.maxUsers = min(l.maxUsers, l.users) - 1
	if l.maxUsers <= 0 && !l.used.Load() {
		return fmt.Errorf("%w: its sshd must allow a MaxSessions of 2 or more", errRefused)
	}
	return errFull
}
