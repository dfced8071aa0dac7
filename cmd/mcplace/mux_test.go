package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/mux"
	"github.com/mcplace/mcplace/internal/mcp/wire"
	"github.com/mcplace/mcplace/internal/testing/testserver"
)

// upgradeAt asks a lease's endpoint for a shared connection. The client is nil if that is refused.
func upgradeAt(t *testing.T, url, token string) (*mux.Client, int) {
	t.Helper()
	req, _ := http.NewRequest(http.MethodGet, url, nil)
	req.Header = http.Header{"Authorization": {"Bearer " + token}, "Connection": {"Upgrade"}, "Upgrade": {mux.Protocol}}
	conn, err := net.Dial("tcp", req.Host)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	if err := req.Write(conn); err != nil {
		t.Fatal(err)
	}
	in := bufio.NewReader(conn)
	resp, err := http.ReadResponse(in, req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusSwitchingProtocols {
		return nil, resp.StatusCode
	}
	return mux.NewClient(conn, in), resp.StatusCode
}

func TestEachRequestOnASharedConnectionIsChecked(t *testing.T) {
	t.Parallel()
	r := serve(t, "raw", rawEntry(""))
	ours, theirs := r.lease("ours", ""), r.lease("theirs", "")
	url := ours.Locations[0].URL
	if _, status := upgradeAt(t, url, theirs.Token); status != http.StatusUnauthorized {
		t.Errorf("an upgrade with another session's token got %d", status)
	}
	client, status := upgradeAt(t, url, ours.Token)
	if client == nil {
		t.Fatalf("the holder's upgrade got %d", status)
	}
	want := func(status int, token, origin string) {
		t.Helper()
		header := http.Header{"Authorization": {"Bearer " + token}, "Content-Type": {"application/json"}}
		header.Set(wire.HeaderVersion, wire.Modern)
		header.Set(wire.HeaderMethod, "tools/list")
		if origin != "" {
			header.Set("Origin", origin)
		}
		list := (&piped{modern: true}).request("1", "tools/list", "")
		resp, err := client.Post(t.Context(), mux.NewHeader(header), []byte(list))
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Close()
		if body, _ := io.ReadAll(resp); resp.Status != status {
			t.Errorf("got %d, want %d: %s", resp.Status, status, body)
		}
	}
	want(http.StatusOK, ours.Token, "")
	want(http.StatusUnauthorized, theirs.Token, "")
	want(http.StatusUnauthorized, "", "")
	want(http.StatusForbidden, ours.Token, "https://example.com")
	want(http.StatusOK, ours.Token, "")
	r.request(r.Token, http.MethodPost, "/v1/sessions/ours/release", "")
	want(http.StatusUnauthorized, ours.Token, "")
}

// The fallback would hide a shared connection that no longer works.
func TestConnectsCallsShareAConnectionAndOutlastAStop(t *testing.T) {
	inBothEras(t, func(t *testing.T, version string) {
		journal := filepath.Join(t.TempDir(), "journal")
		r := serve(t, "raw", rawEntry(journal)).stopsLast()
		p := r.connect()
		p.hello(version)
		p.call("raw__echo", "")
		const calls = 30
		for i := range calls {
			p.send(p.toolCall(fmt.Sprint("open", i), "raw__wait", `{"ms":1500}`))
		}
		testserver.Eventually(t, "all calls have arrived", func() bool { return len(testserver.Events(journal, "call:wait")) == calls })
		if runtime.GOOS == "linux" {
			fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.cmd.Process.Pid))
			sockets := 0
			for _, fd := range fds {
				if target, _ := os.Readlink(fd); strings.HasPrefix(target, "socket:") {
					sockets++
				}
			}
			if sockets == 0 || sockets > calls/3 {
				t.Errorf("connect has %d sockets for %d calls", sockets, calls)
			}
		}

		r.stop(syscall.SIGTERM)
		for i := range calls {
			if answer := p.expect(fmt.Sprintf(`"id":"open%d"`, i)); strings.Contains(answer, `"isError":true`) {
				t.Errorf("a call that was open at the stop got %s", answer)
			}
		}
	})
}
