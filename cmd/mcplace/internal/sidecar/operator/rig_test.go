package operator_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/addedenvs"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/inventory"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/operator"
	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/internal/statedb"
	"github.com/mcplace/mcplace/internal/testing/testserver"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/mcpadapter"
	"github.com/mcplace/mcplace/placement/config"
	"github.com/mcplace/mcplace/placement/reconcile"
)

func TestMain(m *testing.M) {
	testserver.Main()
	os.Exit(m.Run())
}

// A rig is an operator of a real loop, connector and adapter, whose stops are in a real state file.
type rig struct {
	*operator.Operator
	t   *testing.T
	ctx context.Context
	dir string
	db  *statedb.DB
}

// servers are the entries of an mcp.json, by name.
type servers map[string]string

func (s servers) text() string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		entries = append(entries, fmt.Sprintf("%q: %s", name, s[name]))
	}
	return `{"mcpServers": {` + strings.Join(entries, ",") + `}}`
}

// program returns the entry of a test server, with more keys from the JSON object extra.
func program(extra string) string { return testserver.JSON(testserver.Options{}, extra) }

func newRig(t *testing.T, entries servers) *rig {
	t.Helper()
	t.Parallel()
	return newSerialRig(t, entries)
}

func newSerialRig(t *testing.T, entries servers) *rig {
	t.Helper()
	r := &rig{t: t, ctx: t.Context(), dir: t.TempDir()}
	r.db = must(statedb.Open(r.path("state.db")))
	t.Cleanup(func() { _ = r.db.Close() })
	r.start(new(lease.MemStore), entries)
	return r
}

// start wires the parts as the sidecar does.
func (r *rig) start(store lease.Store, entries servers) {
	r.t.Helper()
	stops := r.db.Bucket("stops")
	connector := connect.New(connect.Options{})
	index := inventory.New()
	loop := reconcile.New(store, connector, reconcile.Options{Config: r.parse(entries), OnEvent: index.Observe, Stopped: must(operator.Stopped(r.ctx, stops))})
	index.Follow(loop.View)
	added := must(addedenvs.Open(r.ctx, addedenvs.Local(r.db.Bucket("envs")), nil, slog.New(slog.DiscardHandler)))
	added.Attach(loop)
	adapter := must(mcpadapter.New(r.ctx, loop, mcpadapter.Options{}))
	r.t.Cleanup(func() {
		if err := errors.Join(adapter.Close(), loop.Shutdown(context.Background())); err != nil {
			r.t.Error(err)
		}
	})
	r.Operator = &operator.Operator{Node: "n", Store: store, Loop: loop, Inventory: index, Connector: connector, Adapter: adapter, Stops: stops, Added: added}
	r.check(loop.Sync(r.ctx, 0))
}

func (r *rig) parse(entries servers) config.Config {
	r.t.Helper()
	cfg, problems := config.Parse([]byte(entries.text()))
	if len(problems) > 0 {
		r.t.Fatal(problems)
	}
	return cfg
}

// configure applies an mcp.json and the text of an envs.json.
func (r *rig) configure(entries servers, envsText string) {
	r.t.Helper()
	envs, problems := config.ParseEnvs([]byte(envsText))
	r.check(config.Err(problems))
	r.Added.Configure(r.parse(entries), envs)
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

// site returns a directory on the host, and makes it.
func (r *rig) site(name string) lease.Site {
	r.t.Helper()
	r.check(os.MkdirAll(r.path(name), 0o700))
	return lease.Site{Location: lease.Location{Env: lease.Host, Cwd: r.path(name)}}
}

// set stores a request, and waits until it is placed.
func (r *rig) set(req lease.Request) lease.Session {
	r.t.Helper()
	session := must(r.Store.Set(r.ctx, req))
	r.check(r.Loop.Sync(r.ctx, session.Revision))
	return session
}

// lease gives a session the directory of its name.
func (r *rig) lease(name string) lease.Session {
	r.t.Helper()
	return r.set(lease.Request{Session: name, Sites: []lease.Site{r.site(name)}})
}

// connect returns an MCP client of a session's first location.
func (r *rig) connect(s lease.Session) *mcp.ClientSession {
	r.t.Helper()
	server := httptest.NewServer(r.Adapter.Handler(s, s.Sites[0].Location))
	transport := &mcp.StreamableClientTransport{Endpoint: server.URL}
	cs := must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(r.ctx, transport, nil))
	r.t.Cleanup(func() {
		server.CloseClientConnections() // a call may still be in flight
		_ = cs.Close()
		server.Close()
	})
	return cs
}

// await waits until exactly n instances fit the filter, and returns them.
func (r *rig) await(n int, f api.InstanceFilter) (found []api.Instance) {
	r.t.Helper()
	testserver.Eventually(r.t, fmt.Sprintf("%d instances fit %+v", n, f), func() bool {
		found = must(r.Instances(r.ctx, f)).Instances
		return len(found) == n
	})
	return found
}

// ready waits until a server has one instance that is ready, and returns it.
func (r *rig) ready(server string) api.Instance {
	r.t.Helper()
	return r.await(1, api.InstanceFilter{Server: server, State: "ready"})[0]
}

// callTool returns an error too for a result with isError.
func callTool(ctx context.Context, cs *mcp.ClientSession, name string, args testserver.Args) error {
	result, err := cs.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: args})
	if err != nil {
		return err
	}
	if result.IsError {
		return errors.New(result.Content[0].(*mcp.TextContent).Text)
	}
	return nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from %q", part, text)
		}
	}
}

// fails checks that err is of a kind, and has these words.
func fails(t *testing.T, err, kind error, parts ...string) {
	t.Helper()
	if !errors.Is(err, kind) {
		t.Fatalf("got error %v, want %v", err, kind)
	}
	contains(t, err.Error(), parts...)
}

// names returns the names of rows, with a space between two.
func names[T any](rows []T, name func(T) string) string {
	var all []string
	for _, row := range rows {
		all = append(all, name(row))
	}
	return strings.Join(all, " ")
}
