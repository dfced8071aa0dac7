package catalog_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/lease/secret"
	"github.com/mcplace/mcplace/mcpadapter/internal/catalog"
	"github.com/mcplace/mcplace/mcpadapter/internal/storage"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// A fixture is a Cache and what surrounds it. Background work waits for flush.
type fixture struct {
	*catalog.Cache
	t        *testing.T
	bucket   storage.Bucket
	writes   atomic.Int64 // since the last flush
	woken    []string     // the directories for which a change was announced, with "*" for all
	tasks    []func(context.Context)
	placed   bool
	recorded bool
	ended    bool          // whether every session has
	session  lease.Session // what every session has
}

func newFixture(t *testing.T, bucket storage.Bucket) *fixture {
	f := &fixture{t: t, bucket: bucket, placed: true, recorded: true}
	if bucket != nil {
		bucket = countingBucket{bucket, &f.writes}
	}
	f.Cache = catalog.NewCache(catalog.Options{
		Storage:   bucket,
		Changed:   func(string) { f.woken = append(f.woken, "*") },
		ChangedAt: func(at lease.Location) { f.woken = append(f.woken, at.Cwd) },
		Logger:    slog.New(slog.DiscardHandler),
		Go:        func(task func(context.Context)) { f.tasks = append(f.tasks, task) },
		Placed:    func(placement.Slot) bool { return f.placed },
		Session:   func(name string) (lease.Session, bool) { return f.session, name != "" && !f.ended },
		Recorded:  func(*placement.Instance) bool { return f.recorded },
		Personal:  func(placement.Instance) bool { return false },
		HasEnv:    func(name string) bool { return !strings.HasPrefix(name, "removed") },
	})
	return f
}

type countingBucket struct {
	storage.Bucket
	writes *atomic.Int64
}

func (b countingBucket) Update(ctx context.Context, key string, f func([]byte) ([]byte, error)) error {
	b.writes.Add(1)
	return b.Bucket.Update(ctx, key, f)
}

// flush runs the background work, and returns how many writes there have been since the last flush.
func (f *fixture) flush() int {
	tasks := f.tasks
	f.tasks = nil
	for _, task := range tasks {
		task(f.t.Context())
	}
	return int(f.writes.Swap(0))
}

// restart returns a new Cache with the same storage.
func (f *fixture) restart() *fixture {
	f.flush()
	return newFixture(f.t, f.bucket)
}

// observe has a new run of an instance list a catalog.
func (f *fixture) observe(in *placement.Instance, listed *connect.Catalog) (conn *connect.Conn, last *catalog.LastCatalog) {
	conn = new(connect.Conn)
	return conn, f.relist(in, conn, listed)
}

// relist has a run list a catalog.
func (f *fixture) relist(in *placement.Instance, conn *connect.Conn, listed *connect.Catalog) *catalog.LastCatalog {
	last := f.Parse(in, conn, listed)
	f.Put(in, last)
	return last
}

// want checks what Lookup gives, in the words that says takes, with "?" for a list that is unknown.
func (f *fixture) want(in *placement.Instance, want string) {
	f.t.Helper()
	table, exact := f.Lookup(f.t.Context(), in)
	var words []string
	for k := range catalog.NumKinds {
		switch {
		case table == nil:
		case !table.Covers(k.Part()):
			words = append(words, "?")
		default:
			for _, it := range table.Items(k) {
				words = append(words, it.OwnName)
			}
		}
	}
	if table != nil && table.Instructions != "" {
		words = append(words, table.Instructions)
	}
	if table != nil && !exact {
		words = append(words, "outdated")
	}
	if got := strings.Join(words, " "); got != want {
		f.t.Errorf("%s gets %.80q, want %.80q", in.Scope(), got, want)
	}
}

// says returns a catalog with a tool, a prompt, a resource, a template and instructions, or the first of them.
func says(words string) *connect.Catalog {
	listed := &connect.Catalog{}
	for i, word := range strings.Fields(words) {
		switch catalog.Kind(i) {
		case catalog.Tools:
			listed.Tools = list(tool(word))
		case catalog.Prompts:
			listed.Prompts = list(fmt.Sprintf(`{"name":%q}`, word))
		case catalog.Resources:
			listed.Resources = list(fmt.Sprintf(`{"uri":%q}`, word))
		case catalog.Templates:
			listed.Templates = list(fmt.Sprintf(`{"uriTemplate":%q}`, word))
		default:
			listed.Instructions = word
		}
	}
	return listed
}

// instance returns a session's instance of the server "s" at DIR or ENV:DIR. With
// neither a session nor a location, it is the one that all share.
func instance(t *testing.T, session, location, entry string) *placement.Instance {
	t.Helper()
	cfg, problems := config.Parse([]byte(`{"mcpServers": {"s": ` + entry + `}}`))
	if err := config.Err(problems); err != nil {
		t.Fatal(err)
	}
	server := cfg.Servers["s"]
	env, dir, remote := strings.Cut(location, ":")
	if !remote {
		env = lease.Host
		dir = location
	}
	slot := placement.Slot{Source: placement.SourceOwner, Server: "s", Session: session}
	if dir != "" {
		slot.Location = lease.Location{Env: env, Cwd: dir}
	}
	return &placement.Instance{Slot: slot, RunsOn: env, Entry: &server}
}

// at returns the instance of a session that has not been seen before.
func (f *fixture) at(location string) *placement.Instance {
	return instance(f.t, "new", location, plain)
}

// learn has an instance in each location say the same.
func (f *fixture) learn(words string, locations ...string) {
	for _, location := range locations {
		f.observe(instance(f.t, "learner", location, plain), says(words))
	}
}

const (
	plain  = `{"command": "s"}`
	edited = `{"command": "s", "args": ["-v"]}`
)

func values(pairs ...string) map[string]secret.Value {
	m := map[string]secret.Value{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		m[name] = secret.New(value)
	}
	return m
}
