package reconcile_test

import (
	"context"
	"fmt"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/lease/secret"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
	"github.com/mcplace/mcplace/placement/reconcile"
)

// A printer is the smallest driver. For real servers, use a *connect.Connector.
type printer struct{}

type printed chan struct{}

func (printer) Start(_ context.Context, in placement.Instance, _ map[string]secret.Value) (printed, error) {
	fmt.Println("start", in.Describe())
	return make(printed), nil
}

func (printed) Update(placement.Instance, map[string]secret.Value) {}
func (p printed) Wait() error                                      { <-p; return nil }

func (p printed) Stop(context.Context) (bool, error) {
	fmt.Println("stop")
	close(p)
	return false, nil
}

func Example() {
	ctx, store := context.Background(), new(lease.MemStore)
	cfg, _ := config.Parse([]byte(`{"mcpServers": {"git": {"command": "git-mcp"}}}`))
	loop := reconcile.New(store, printer{}, reconcile.Options{Config: cfg})

	s, _ := store.Set(ctx, lease.Request{Session: "s1", Sites: []lease.Site{{Location: lease.Location{Env: lease.Host, Cwd: "/w/a"}}}})
	_ = loop.Sync(ctx, s.Revision)
	status, _ := loop.Wait(ctx, loop.Placement().Instances[0].ID, reconcile.Ready)
	fmt.Println(status.State)
	fmt.Println(loop.Shutdown(ctx))
	// Output:
	// start git-mcp (in /w/a)
	// ready
	// stop
	// <nil>
}
