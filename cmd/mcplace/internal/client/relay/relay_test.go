package relay

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/mux"
	"github.com/mcplace/mcplace/internal/mcp/wire"
)

// The tests of cmd/mcplace run the relay against the sidecar. These are for what that cannot be made to do.

type fixed string

func (f fixed) Find(context.Context, bool) (Endpoint, error) { return Endpoint{URL: string(f)}, nil }
func (fixed) Introduce(context.Context, Hello)               {}
func (fixed) Notice() string                                 { return "" }

// eachWay runs a test against an endpoint that offers a shared connection, and one that does not.
func eachWay(t *testing.T, test func(t *testing.T, shared bool)) {
	t.Run("shared", func(t *testing.T) { test(t, true) })
	t.Run("plain", func(t *testing.T) { test(t, false) })
}

// An endpoint is a legacy one, which leaves all after the handshake to a test.
type endpoint struct {
	*httptest.Server
	mux      *mux.Server
	upgrades atomic.Int32 // that were asked for
	shared   atomic.Int32 // the requests that came through mux
}

func newEndpoint(t *testing.T, shared bool, handle func(http.ResponseWriter, wire.Message)) *endpoint {
	e := &endpoint{mux: mux.NewServer(slog.New(slog.DiscardHandler))}
	serve := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set(wire.HeaderSession, "s")
		switch m, _ := wire.Parse(body); m.Method {
		case "":
			w.WriteHeader(http.StatusMethodNotAllowed)
		case "initialize":
			succeed(w, m)
		default:
			handle(w, m)
		}
	}
	e.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if mux.Requested(r) {
			e.upgrades.Add(1)
		}
		if !mux.Requested(r) || !shared {
			serve(w, r)
			return
		}
		upgraded := e.mux.Upgrade(w, r, "", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			e.shared.Add(1)
			serve(w, r)
		}))
		if !upgraded {
			t.Error("the upgrade was refused")
		}
	}))
	t.Cleanup(e.Close)
	t.Cleanup(e.mux.Close)
	return e
}

// start relays to e, and makes the handshake.
func (e *endpoint) start(t *testing.T) (send func(string), next func() string) {
	in, stdin := io.Pipe()
	stdout, out := io.Pipe()
	ended := make(chan error)
	go func() { ended <- Serve(context.Background(), fixed(e.URL), in, out, t.Logf) }()
	t.Cleanup(func() {
		_ = stdin.Close()
		if <-ended != nil {
			t.Error("the relay failed")
		}
	})
	lines := bufio.NewScanner(stdout)
	send = func(members string) { fmt.Fprintf(stdin, `{"jsonrpc":"2.0",%s}`+"\n", members) }
	next = func() string { lines.Scan(); return lines.Text() }
	send(`"id":0,"method":"initialize"`)
	next()
	return send, next
}

func succeed(w http.ResponseWriter, m wire.Message) {
	fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":{}}`, m.ID)
}

func TestABatchOfTinyValuesGetsOneAnswer(t *testing.T) {
	var out strings.Builder
	r := &relay{ctx: t.Context(), out: &out}
	r.acceptBatch([]byte("[" + strings.Repeat("1,", 1<<20) + "1]"))
	if !strings.Contains(out.String(), "a batch may have 4096 messages") {
		t.Errorf("got %.200s", out.String())
	}
}

func TestACancellationThatCameFirstIsRepeated(t *testing.T) { eachWay(t, testEarlyCancellation) }

func testEarlyCancellation(t *testing.T, shared bool) {
	began, heard := make(chan struct{}), make(chan struct{}, 99)
	ended := make(chan struct{})
	send, _ := newEndpoint(t, shared, func(w http.ResponseWriter, m wire.Message) {
		if m.Method == "notifications/cancelled" {
			heard <- struct{}{}
			return
		}
		close(began)
		<-heard // before the call is on the books
		<-heard
		succeed(w, m)
		close(ended)
	}).start(t)
	send(`"id":1,"method":"tools/call"`)
	<-began
	send(`"method":"notifications/cancelled","params":{"requestId":1}`)
	<-ended
}

func TestWhichFailuresAreRepeated(t *testing.T) { eachWay(t, testRepeats) }

func testRepeats(t *testing.T, shared bool) {
	const refused = `{"jsonrpc":"2.0","error":{"code":-32600,"message":"why","_meta":{"mcplace/delivery":"not-sent"}}}`
	const stopping = `{"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"mcplace is shutting down. Sorry","_meta":{"mcplace/delivery":"%s"}}}`
	for _, c := range []struct {
		method string
		status int // 0 drops the connection
		body   string
		tries  int32
		want   string
	}{
		{"tools/call", 401, "", 2, `"result":{}`},
		{"tools/call", 404, "session not found", 2, `"result":{}`},
		{"tools/call", 410, refused, 2, `"result":{}`},
		{"tools/call", 503, refused, 2, `"result":{}`},
		{"tools/call", 200, fmt.Sprintf(stopping, "not-sent"), 2, `"result":{}`},
		{"tools/call", 200, fmt.Sprintf(stopping, "sent"), 1, "Sorry"},
		{"tools/call", 200, refused, 1, "why"},
		{"tools/list", 0, "", 2, `"result":{}`},
		{"tools/call", 0, "", 1, "may have acted"},
		{"tools/call", 503, `{"error":{"code":"unavailable","message":"a node was lost"}}`, 1, "a node was lost. It may have acted"},
		{"resources/read", 502, "", 1, `"code":-32603`},
		{"tools/call", 413, refused, 1, `"id":1,"error"`},
		{"tools/call", 404, refused, 1, "why"},
	} {
		var tries atomic.Int32
		send, next := newEndpoint(t, shared, func(w http.ResponseWriter, m wire.Message) {
			switch {
			case m.Method != c.method:
			case tries.Add(1) > 1:
				succeed(w, m)
			case c.status == 0:
				panic(http.ErrAbortHandler)
			default:
				w.WriteHeader(c.status)
				fmt.Fprint(w, c.body)
			}
		}).start(t)
		send(`"id":1,"method":"` + c.method + `"`)
		if got := next(); !strings.Contains(got, c.want) || tries.Load() != c.tries {
			t.Errorf("%+v took %d tries and gave %s", c, tries.Load(), got)
		}
	}
}
