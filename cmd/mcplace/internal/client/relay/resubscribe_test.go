package relay

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mcplace/mcplace/internal/mcp/wire"
)

// A scriptedClient is the client's end of a relay whose endpoint is a handler.
type scriptedClient struct {
	t     *testing.T
	stdin io.Writer
	lines *bufio.Scanner
}

func newScriptedClient(t *testing.T, handle func(http.ResponseWriter, *http.Request, wire.Message)) scriptedClient {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m, _ := wire.Parse(body)
		w.Header().Set("Content-Type", "application/json")
		handle(w, r, m)
	}))
	in, stdin := io.Pipe()
	stdout, out := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = Serve(context.Background(), fixed(server.URL), in, out, func(string, ...any) {})
	}()
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = stdout.Close()
		<-ended
		server.Close()
	})
	return scriptedClient{t: t, stdin: stdin, lines: bufio.NewScanner(stdout)}
}

func (c scriptedClient) send(members string) {
	fmt.Fprintf(c.stdin, `{"jsonrpc":"2.0",%s}`+"\n", members)
}

// expect reads one message for each of texts, which must be in it.
func (c scriptedClient) expect(texts ...string) {
	c.t.Helper()
	for _, text := range texts {
		c.lines.Scan()
		if !strings.Contains(c.lines.Text(), text) {
			c.t.Fatalf("got %s, want %s", c.lines.Text(), text)
		}
	}
}

func TestASubscriptionThatANewSessionRefusesIsTriedAgain(t *testing.T) {
	var subscribes, pings atomic.Int32
	c := newScriptedClient(t, func(w http.ResponseWriter, _ *http.Request, m wire.Message) {
		w.Header().Set(wire.HeaderSession, "s")
		switch m.Method {
		case "":
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		case "ping":
			if pings.Add(1) == 1 {
				w.WriteHeader(http.StatusNotFound) // as after a restart
				return
			}
		case "resources/subscribe":
			if n := subscribes.Add(1); n == 2 || n == 3 {
				fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32603,"message":"down"}}`, m.ID)
				return
			}
		}
		succeed(w, m)
	})
	c.send(`"id":0,"method":"initialize"`)
	c.send(`"id":1,"method":"resources/subscribe","params":{"uri":"test://a"}`)
	c.expect(`"id":0`, `"id":1`)
	c.send(`"id":2,"method":"ping"`)
	for c.lines.Scan() && !strings.Contains(c.lines.Text(), "notifications/resources/updated") {
		t.Log(c.lines.Text())
	}
	if n := subscribes.Load(); n != 4 {
		t.Errorf("the client was told of an update after %d subscriptions, want 4", n)
	}
}

func TestWhatANewListenLacksIsAskedForAgain(t *testing.T) {
	const both, onlyA, onlyB = `["test://a","test://b"]`, `["test://a"]`, `["test://b"]`
	script := []struct {
		asked, granted string
		stays          bool
	}{
		{both, both, false},
		{both, onlyA, true},
		{onlyB, `[]`, true},
		{onlyB, onlyB, false}, // and with its end, all is asked for anew
		{both, both, true},
	}
	var listens atomic.Int32
	c := newScriptedClient(t, func(w http.ResponseWriter, r *http.Request, m wire.Message) {
		n := int(listens.Add(1))
		asked := string(m.Body.Object("notifications").Get("resourceSubscriptions"))
		if n > len(script) || asked != script[n-1].asked || string(m.ID) != "7" {
			t.Errorf("listen %d is %s", n, m.JSON())
			return
		}
		step := script[n-1]
		w.Header().Set("Content-Type", "text/event-stream")
		const event = `data: {"jsonrpc":"2.0","method":"notifications/%s","params":%s}` + "\n\n"
		fmt.Fprintf(w, event, "subscriptions/acknowledged", `{"notifications":{"resourceSubscriptions":`+step.granted+`}}`)
		if step.granted == onlyB {
			fmt.Fprintf(w, event, "resources/updated", `{"uri":"test://b/real"}`)
		}
		_ = http.NewResponseController(w).Flush()
		if step.stays {
			<-r.Context().Done()
		}
	})
	c.send(`"id":7,"method":"subscriptions/listen","params":{"_meta":{"` + wire.MetaVersion + `":"2026-07-28"},` +
		`"notifications":{"resourceSubscriptions":` + both + `}}`)
	c.expect("acknowledged", `"uri":"test://a"`, `"uri":"test://b"`, "test://b/real", `"uri":"test://a"`, `"uri":"test://b"`)
}
