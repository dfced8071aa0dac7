package relay

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/mux"
	"github.com/mcplace/mcplace/internal/mcp/wire"
	"github.com/mcplace/mcplace/internal/testing/poll"
)

func mustSucceed(t *testing.T, answer string) {
	t.Helper()
	if !strings.Contains(answer, `"result":{}`) {
		t.Fatalf("the answer is %.300s", answer)
	}
}

func TestAnEndpointIsAskedOnceForASharedConnection(t *testing.T) {
	eachWay(t, func(t *testing.T, shared bool) {
		e := newEndpoint(t, shared, succeed)
		send, next := e.start(t)
		for range 3 {
			send(`"id":1,"method":"tools/call"`)
			mustSucceed(t, next())
		}
		want := map[bool]int32{true: 3}[shared]
		if e.upgrades.Load() != 1 || e.shared.Load() != want {
			t.Errorf("%d upgrades were asked for and %d calls shared one, want 1 and %d", e.upgrades.Load(), e.shared.Load(), want)
		}
	})
}

func TestWhatTheSharedConnectionCannotTakeGetsItsOwn(t *testing.T) {
	const calls = 300 // more than one connection takes
	var arrived sync.WaitGroup
	arrived.Add(calls)
	e := newEndpoint(t, true, func(w http.ResponseWriter, m wire.Message) {
		if m.Method == "tools/call" {
			arrived.Done()
			arrived.Wait()
		}
		succeed(w, m)
	})
	send, next := e.start(t)
	send(`"id":1,"method":"ping"`)
	mustSucceed(t, next())
	send(`"id":1,"method":"ping","params":{"pad":"` + strings.Repeat("x", 100<<10) + `"}`)
	mustSucceed(t, next())
	if n := e.shared.Load(); n != 1 {
		t.Errorf("%d of a small and a large request shared the connection", n)
	}

	for i := range calls {
		send(fmt.Sprintf(`"id":%d,"method":"tools/call"`, i))
	}
	for range calls {
		mustSucceed(t, next())
	}
	if n := e.shared.Load() - 1; n != 256 {
		t.Errorf("%d calls shared the connection, want as many as a session may have by default", n)
	}
}

// A server that stops closes its idle HTTP connections, whatever is on its way over them.
func TestACallAfterAShutdownIsNotRiskedOnTheSameLink(t *testing.T) {
	e := newEndpoint(t, true, succeed)
	r := &relay{ctx: t.Context()}
	defer r.conns.close()
	l := r.newLink(targetOf(t, e.URL), http.Header{})
	postAll := func(ok func(error) bool) {
		var wg sync.WaitGroup
		for range 20 {
			wg.Go(func() {
				resp, err := r.postShared(t.Context(), l, l.encodedHeader, []byte("{}"))
				if err == nil {
					resp.close()
				}
				if !ok(err) {
					t.Errorf("the error is %v", err)
				}
			})
		}
		wg.Wait()
	}
	postAll(func(err error) bool { return err == nil })
	if n := e.upgrades.Load(); n != 1 {
		t.Errorf("the first calls asked for %d upgrades", n)
	}
	e.mux.Shutdown(t.Context())
	postAll(isNotSent)
}

func TestACallAfterAShutdownGoesAnotherWay(t *testing.T) {
	e := newEndpoint(t, true, succeed)
	send, next := e.start(t)
	send(`"id":1,"method":"tools/call"`)
	mustSucceed(t, next())
	e.mux.Shutdown(t.Context())
	send(`"id":2,"method":"tools/call"`)
	mustSucceed(t, next())
}

// The goroutine that reads the connection may be late to hear of its end. Here it never does.
func TestNothingIsWrittenToASharedConnectionThatDiedWhileIdle(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	to := targetOf(t, "http://"+listener.Addr().String())
	r := &relay{ctx: t.Context()}
	l := r.newLink(to, http.Header{})
	c, err := r.conns.get(t.Context(), to)
	if err != nil {
		t.Fatal(err)
	}
	peer, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	silent, unused := io.Pipe()
	defer unused.Close()
	shared := &upgraded{Client: mux.NewClient(c.Conn, bufio.NewReader(silent)), socket: c.socket}
	l.shared.current.Store(shared)
	if got, err := r.sharedConn(t.Context(), l); got != shared {
		t.Fatalf("a connection that is alive is not used: %v", err)
	}

	_, _ = peer.Write([]byte("an answer that has not been read"))
	peer.Close()
	poll.Eventually(t, time.Millisecond, "the kernel knows of the end", shared.peerClosed)
	if _, err := r.postShared(t.Context(), l, l.encodedHeader, []byte("{}")); !isNotSent(err) {
		t.Errorf("the error is %v, want one that says that nothing was sent", err)
	}
}
