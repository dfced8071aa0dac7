// Package mcpadapter shows each lease its own instances, and no others, as one
// MCP server. On a shared instance nothing of one session reaches another.
//
// Clients and servers of either protocol era work together. Requests and results
// pass as raw JSON with only their envelope rewritten, and a tool's policy is
// enforced at the call. The adapter checks Host and Origin, but no token: put
// your own authentication in front of its handlers.
package mcpadapter

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/internal/budget"
	"github.com/mcplace/mcplace/internal/lazytimer"
	"github.com/mcplace/mcplace/internal/mcp/wire"
	"github.com/mcplace/mcplace/mcpadapter/internal/approval"
	"github.com/mcplace/mcplace/mcpadapter/internal/catalog"
	"github.com/mcplace/mcplace/mcpadapter/internal/forks"
	"github.com/mcplace/mcplace/mcpadapter/internal/storage"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/reconcile"
)

// Options configure an [Adapter]. The zero Options work.
type Options struct {
	// Approvals and Catalogs keep tool approvals and cached catalogs across
	// restarts. Where one is nil, they are kept in memory.
	Approvals Storage
	Catalogs  Storage
	// ListWait is how long a list waits for a server whose catalog is not known
	// yet, unless its session has a ListWait. Zero means 5 s.
	ListWait time.Duration
	// Interceptors stand around each request that is routed to a server, the first outermost.
	Interceptors []Interceptor
	// Observers stand outside the Interceptors, and only watch: the request goes on as it
	// came and ends as it would have, whatever they pass to next or return. They also
	// hear of requests that are refused before they have a server.
	Observers []Interceptor
	// OnCall, if set, is told of each request that was routed to a server. It must not block.
	OnCall func(Call)
	// Logger gets changed tools and failures of storage. Nil discards them.
	Logger *slog.Logger
}

// A Call is one finished request to a server.
type Call struct {
	Slot     placement.Slot
	Method   string
	Duration time.Duration
	// Failure says how far the call got if it failed, and is otherwise empty.
	Failure connect.Delivery
	// ToolError is true if it did not fail, and its result has isError.
	ToolError bool
	// Instance is the one that took the call, or that it waited for.
	Instance placement.ID
}

// An Adapter serves the leases of one loop. It is safe for concurrent use.
type Adapter struct {
	// No field changes after New. Each part guards its own state.
	loop *reconcile.Loop[*connect.Conn]
	opts Options

	approvals *approval.Store
	catalogs  *catalog.Cache
	endpoints *registry
	forks     *forks.Table
	tasks     *taskGroup // its context ends when the adapter is closed
	inFlight  callCounter
	budget    budget.Budget
	learners  learners
	turns     *turns
	timers    lazytimer.Group // of requests
}

const defaultListWait = 5 * time.Second

var errClosed = errors.New(wire.ShuttingDown)

// New returns an Adapter for loop. It fails if the approvals cannot be read; ctx
// bounds only that.
func New(ctx context.Context, loop *reconcile.Loop[*connect.Conn], opts Options) (*Adapter, error) {
	if loop == nil {
		return nil, errors.New("the loop is nil: get one from reconcile.New")
	}
	opts.Interceptors = slices.Clone(opts.Interceptors)
	opts.Observers = slices.Clone(opts.Observers)
	opts.ListWait = cmp.Or(opts.ListWait, defaultListWait)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	if opts.Approvals == nil {
		opts.Approvals = &storage.Memory{}
	}
	tasks := newTaskGroup()
	endpoints := newRegistry(tasks.ctx, loop)
	a := &Adapter{loop: loop, opts: opts, endpoints: endpoints, tasks: tasks, turns: newTurns()}
	a.forks = a.newForks()
	if err := a.openStores(ctx); err != nil {
		tasks.stop(err)
		return nil, err
	}
	tasks.start(a.pruneStores)
	tasks.start(a.watchLoop)
	return a, nil
}

// Shutdown refuses new calls, lets those in flight finish until ctx ends, and
// then closes the adapter. It returns ctx's error if calls had to be cancelled.
func (a *Adapter) Shutdown(ctx context.Context) error {
	defer a.Close()
	return a.inFlight.drain(ctx)
}

// Close cancels the calls in flight, ends all streams and refuses further
// requests. It stops no instance: shut the loop down for that.
func (a *Adapter) Close() error {
	a.tasks.stop(errClosed)
	a.forks.Clear()
	return nil
}

// watchLoop keeps endpoints and catalogs in step with the loop.
func (a *Adapter) watchLoop(ctx context.Context) {
	begun := false
	for e := range a.loop.Events(ctx) {
		switch {
		case e.All && begun:
			// Each session that a change has touched has an event of its own. A slot
			// has none for an edit of policy alone.
			a.endpoints.notifyDirect()
		case e.All:
			begun = true
			for _, st := range a.loop.Instances() {
				a.instanceChanged(st)
			}
			a.endpoints.allChanged()
			a.forks.PruneAll()
		case e.Session != "":
			a.endpoints.sessionChanged(e.Session)
			a.forks.PruneSession(e.Session)
		default:
			slot := e.Status.Instance.Slot
			a.instanceChanged(*e.Status)
			if e.Removed {
				a.catalogs.Remove(slot)
				a.approvals.Remove(slot)
				a.endpoints.closeDirect(slot)
			}
			a.endpoints.notifyChanged(slot)
		}
	}
}

func (a *Adapter) instanceChanged(st reconcile.Status) {
	if st.State == reconcile.Starting && a.catalogs.Cacheable(&st.Instance) {
		a.learn(learnRequest{slot: st.Instance.Slot, need: catalog.AllParts, onlyIfStarting: true})
	}
	if st.State == reconcile.Ready {
		a.refreshCatalog(st.Instance.Slot)
	}
}

func (a *Adapter) placed(slot placement.Slot) bool {
	_, ok := a.loop.Instance(slot)
	return ok
}
