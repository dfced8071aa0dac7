package connect_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/internal/testing/testserver"
	"github.com/mcplace/mcplace/placement/config"
)

func TestOnlyAServerWithSessionsThatIsSharedByDefaultIsStateful(t *testing.T) {
	t.Parallel()
	stateless := newMock(t)
	stateless.on(func(w http.ResponseWriter, _ *posted) bool {
		w.Header().Del("Mcp-Session-Id")
		return false
	})
	sdk := func(era string) string { return serve(t, sdkHandler(era, newSDK(t, era, ""))) }
	for name, tc := range map[string]struct {
		entry config.Server
		want  bool
	}{
		"session ids":   {config.Server{URL: sdk("legacy")}, true},
		"SSE":           {config.Server{URL: sdk("sse")}, true},
		"stateless":     {config.Server{URL: stateless.url}, false},
		"modern":        {config.Server{URL: sdk("modern")}, false},
		"shared: true":  {config.Server{URL: sdk("legacy"), Shared: config.SharedAll}, false},
		"shared: false": {config.Server{URL: sdk("legacy"), Shared: config.SharedNone}, false},
		"program":       {testserver.Entry(testserver.Options{}), false},
	} {
		if got := start(t, direct(), onHost(t, tc.entry), nil).Stateful(); got != tc.want {
			t.Errorf("%s: Stateful is %t", name, got)
		}
	}
}

// sessionFor returns the protocol session that a mock sees c's calls in.
func sessionFor(t *testing.T, c *connect.Conn) string {
	t.Helper()
	_, rest, _ := strings.Cut(call(t, c, "which", testserver.Args{}), "Mcp-Session-Id:[")
	id, _, _ := strings.Cut(rest, "]")
	return id
}

func TestAForkOpensWhenNeededAndEndsWithItsRun(t *testing.T) {
	t.Parallel()
	m := newMock(t)
	var mu sync.Mutex
	var deleted []string
	m.on(func(_ http.ResponseWriter, r *posted) bool {
		mu.Lock()
		defer mu.Unlock()
		if r.Method == http.MethodDelete {
			deleted = append(deleted, r.Header.Get("Mcp-Session-Id"))
		}
		return false
	})
	wantDeleted := func(want ...string) {
		t.Helper()
		mu.Lock()
		defer mu.Unlock()
		if got := slices.Sorted(slices.Values(deleted)); !slices.Equal(got, want) {
			t.Errorf("deleted %q, want %q", got, want)
		}
	}
	run := startURL(t, m.url)
	a, b, idle := run.Fork(), run.Fork(), run.Fork()
	_, err := a.Call(t.Context(), connect.Request{Method: "logging/setLevel", Params: []byte(`{"level":"debug"}`)}, connect.Repeatable)
	if err := errors.Join(err, a.Relist(t.Context())); err != nil || a.Catalog() != run.Catalog() {
		t.Fatalf("an unopened fork has the catalog %v: %v", a.Catalog(), err)
	}
	m.want(t, "initialize", 1)

	got := []string{sessionFor(t, a), sessionFor(t, b), sessionFor(t, a)}
	if want := []string{"session-2", "session-3", "session-2"}; !slices.Equal(got, want) {
		t.Errorf("the calls went to %q, want %q", got, want)
	}
	m.want(t, "logging/setLevel", 1)
	wantDeleted() // idle relies on the run's

	_, _ = a.Stop(t.Context())
	wantDeleted("session-2")
	if got := sessionFor(t, b); got != "session-3" {
		t.Errorf("after a's stop, b is in %q", got)
	}
	_, _ = run.Stop(t.Context())
	wantDeleted("session-1", "session-2", "session-3")
	wantDelivery(t, tryTool(t, idle, "late"), connect.NotSent)
	m.want(t, "initialize", 3)
}

// newMockForOne returns a server that refuses a protocol session while it has another.
func newMockForOne(t *testing.T) *mock {
	m := newMock(t)
	var taken atomic.Bool
	m.on(func(w http.ResponseWriter, r *posted) bool {
		if r.Method == http.MethodDelete {
			taken.Store(false)
		}
		if r.name != "initialize" {
			return false
		}
		wasTaken := taken.Swap(true)
		return wasTaken && respond(w, http.StatusBadRequest, asJSON, r.failure(-32600, "Server already initialized"))
	})
	return m
}

func TestAForkThatFoundNoRoomGetsItWhenTheOtherHasLeft(t *testing.T) {
	t.Parallel()
	run := startURL(t, newMockForOne(t).url)
	idle, f := run.Fork(), run.Fork()
	wantError(t, tryTool(t, f, "which"), "already initialized")
	_, _ = idle.Stop(t.Context())
	sessionFor(t, f)
}

func TestALoneForkFitsAServerWithRoomForOneSession(t *testing.T) {
	t.Parallel()
	m := newMockForOne(t)
	run := startURL(t, m.url)
	for range 2 {
		f := run.Fork()
		if err := f.Relist(t.Context()); err != nil {
			t.Fatal(err)
		}
		sessionFor(t, f)
		_, _ = f.Stop(t.Context())
	}
	_, _ = run.Stop(t.Context())
	m.want(t, "initialize", 2)
	m.want(t, http.MethodDelete, 2)
}

func TestALoneForkTakesOverTheRunsSessionWithItsStream(t *testing.T) {
	t.Parallel()
	for _, era := range []string{"legacy", "sse"} {
		server := mcp.NewServer(&mcp.Implementation{Name: "s"}, nil)
		add := func(name string) {
			mcp.AddTool(server, &mcp.Tool{Name: name}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "ok"}}}, nil, nil
			})
		}
		add("first")
		run := startURL(t, serve(t, sdkHandler(era, server)))
		before := slices.Collect(server.Sessions())
		f := run.Fork()
		call(t, f, "first", testserver.Args{})
		if after := slices.Collect(server.Sessions()); !slices.Equal(after, before) {
			t.Errorf("%s: the server had the sessions %v, and has %v", era, before, after)
		}

		add("second")
		testserver.Eventually(t, "the fork hears of a new tool", func() bool { return len(f.Catalog().Tools) == 2 })
		if len(run.Catalog().Tools) != 1 || !run.Stateful() {
			t.Errorf("%s: the run has %d tools, and Stateful is %t", era, len(run.Catalog().Tools), run.Stateful())
		}
		_, _ = f.Stop(t.Context())
		testserver.Eventually(t, "the session ends with the fork", func() bool { return len(slices.Collect(server.Sessions())) == 0 })
		call(t, run.Fork(), "second", testserver.Args{})
	}
}

func TestARunThatHasBeenCalledKeepsItsSessionBesideAFork(t *testing.T) {
	t.Parallel()
	run := startURL(t, newMock(t).url)
	before := sessionFor(t, run)
	if forked, after := sessionFor(t, run.Fork()), sessionFor(t, run); forked == before || after != before {
		t.Errorf("the run was in %q and is in %q, and its fork is in %q", before, after, forked)
	}
}

func TestAForkThatIsLostIsOpenedAgainAlone(t *testing.T) {
	t.Parallel()
	m := newMock(t)
	run := startURL(t, m.url)
	a, b := run.Fork(), run.Fork()
	lost, kept := sessionFor(t, a), sessionFor(t, b)
	m.on(func(w http.ResponseWriter, r *posted) bool {
		return r.Header.Get("Mcp-Session-Id") == lost && respond(w, http.StatusNotFound, "", "")
	})
	if err := readNote(t, a); err != nil {
		t.Fatal(err)
	}
	if gotA, gotB := sessionFor(t, a), sessionFor(t, b); gotA != "session-3" || gotB != kept {
		t.Errorf("a is in %q and b in %q, want session-3 and %s", gotA, gotB, kept)
	}
}

func TestAForkThatFindsAnotherEraEndsItsRun(t *testing.T) {
	t.Parallel()
	m := newMock(t)
	run := startURL(t, m.url)
	m.on(func(w http.ResponseWriter, r *posted) bool {
		return r.name == "initialize" && respond(w, http.StatusOK, asJSON, r.failure(-32601, "method not found"))
	})
	run.Fork() // it relies on the run's session, so the next needs a handshake
	wantDelivery(t, tryTool(t, run.Fork(), "act"), connect.NotSent)
	wantError(t, run.Wait(), "another protocol version")
}

func TestAFailedResubscriptionIsTriedAgain(t *testing.T) {
	t.Parallel()
	m := newMock(t)
	c := startURL(t, m.url)
	if _, err := c.Subscribe(t.Context(), "test://note", func(json.RawMessage) {}); err != nil {
		t.Fatal(err)
	}
	m.on(func(w http.ResponseWriter, r *posted) bool {
		if r.Header.Get("Mcp-Session-Id") == "session-1" {
			return respond(w, http.StatusNotFound, "", "")
		}
		isFirstTry := r.name == "resources/subscribe" && m.count(r.name) == 2
		return isFirstTry && respond(w, http.StatusServiceUnavailable, "", "")
	})
	if err := readNote(t, c); err != nil {
		t.Fatal(err)
	}
	testserver.Eventually(t, "it has subscribed again", func() bool { return m.count("resources/subscribe") == 3 })
}

func TestAResubscriptionThatHangsHoldsUpNoCall(t *testing.T) {
	t.Parallel()
	m := newMock(t)
	// With this startTimeout, only the bound on restoring lets the read go.
	c := start(t, direct(), onHost(t, config.Server{URL: m.url, Policy: config.Policy{StartTimeout: time.Hour}}), nil)
	if _, err := c.Subscribe(t.Context(), "test://note", func(json.RawMessage) {}); err != nil {
		t.Fatal(err)
	}
	m.on(func(w http.ResponseWriter, r *posted) bool {
		if r.Header.Get("Mcp-Session-Id") == "session-1" {
			return respond(w, http.StatusNotFound, "", "")
		}
		isFirstTry := r.name == "resources/subscribe" && m.count(r.name) == 2
		if isFirstTry {
			<-r.Context().Done()
		}
		return isFirstTry
	})
	if err := readNote(t, c); err != nil {
		t.Fatal(err)
	}
	testserver.Eventually(t, "it has subscribed again", func() bool { return m.count("resources/subscribe") == 3 })
}

func TestResubscriptionsAreTriedAgainAFewAtATime(t *testing.T) {
	t.Parallel()
	const subscriptions, atOnce = 64, 8
	m := newMock(t)
	c := startURL(t, m.url)
	for i := range subscriptions {
		if _, err := c.Subscribe(t.Context(), fmt.Sprint("test://", i), func(json.RawMessage) {}); err != nil {
			t.Fatal(err)
		}
	}
	var renewed atomic.Bool
	var retried atomic.Int32
	answer := make(chan struct{})
	m.on(func(w http.ResponseWriter, r *posted) bool {
		switch {
		case r.Header.Get("Mcp-Session-Id") == "session-1":
			return respond(w, http.StatusNotFound, "", "")
		case r.name != "resources/subscribe":
			return false
		case !renewed.Load():
			return respond(w, http.StatusServiceUnavailable, "", "")
		}
		retried.Add(1)
		select {
		case <-answer:
		case <-r.Context().Done():
		}
		return false
	})
	if err := readNote(t, c); err != nil {
		t.Fatal(err)
	}
	renewed.Store(true)
	testserver.Eventually(t, "some are tried again", func() bool { return retried.Load() >= atOnce })
	if err := readNote(t, c); err != nil {
		t.Fatal(err)
	}
	if n := retried.Load(); n != atOnce {
		t.Errorf("%d are under way at once, want %d", n, atOnce)
	}
	close(answer)
	testserver.Eventually(t, "all are made again", func() bool { return retried.Load() == subscriptions })
}
