package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcplace/mcplace/internal/mcp/wire"
	"github.com/mcplace/mcplace/internal/sessionapi"
	"github.com/mcplace/mcplace/internal/testing/testserver"
)

// shellServer is a server of one process and one thread, with no tools.
const shellServer = `while read -r line; do
	id=${line#*\"id\":}; id=${id%%[,\}]*}
	case $line in
	*'"initialize"'*) answer='"result":{"protocolVersion":"2025-06-18","capabilities":{}}';;
	*'"id"'*) answer='"error":{"code":-32601,"message":"no"}';;
	*) continue;;
	esac
	echo "{\"jsonrpc\":\"2.0\",\"id\":$id,$answer}"
done`

// shellRig returns a rig whose server "a" runs prelude and then shellServer.
func shellRig(t *testing.T, prelude string) *rig {
	r := newRig(t, "{}")
	r.write("server.sh", prelude+"\n"+shellServer)
	r.write("config/mcp.json", servers("a", fmt.Sprintf(`{"command": "sh", "args": [%q]}`, r.path("server.sh"))))
	return r
}

// startThrough runs a command that ends in mcplace serve, and waits until that listens.
func (r *rig) startThrough(argv ...string) {
	r.t.Helper()
	log, err := os.Create(r.path("sidecar.log"))
	if err != nil {
		r.t.Fatal(err)
	}
	defer log.Close()
	cmd, exited := exec.Command(argv[0], argv[1:]...), make(chan struct{})
	cmd.Env, cmd.Stderr = r.env, log
	if err := cmd.Start(); err != nil {
		r.t.Fatal(err)
	}
	r.cmd, r.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	testserver.Eventually(r.t, "the sidecar listens", func() bool {
		r.Endpoint, err = sessionapi.ReadEndpoint(r.path("state"))
		return err == nil
	})
}

// overload leases more sessions than fit, and waits until some run and the rest have failed with cause.
func (r *rig) overload(sessions int, cause string) {
	r.t.Helper()
	for i := range sessions {
		r.lease(fmt.Sprint("s", i), "")
	}
	testserver.Eventually(r.t, "some starts succeed and the rest back off", func() bool {
		ready, refused := 0, 0
		for _, in := range r.instances("limit=1000") {
			if in.State == "ready" {
				ready++
			} else if strings.Contains(in.Error, cause) {
				refused++
			}
		}
		return ready > 0 && refused > 0 && ready+refused == sessions
	})
}

func TestProgramsLeaveDescriptorsToClients(t *testing.T) {
	t.Parallel()
	r := shellRig(t, "")
	r.startThrough("sh", "-c", "ulimit -n 200 && exec mcplace serve")
	r.overload(50, "raise ulimit -n")
	r.wantRoomForClients()
}

// streamingServer returns the URL of a legacy HTTP server, which holds a stream open for each protocol session.
func streamingServer(t *testing.T) string {
	sdk := testserver.NewSDK(testserver.Options{Legacy: true})
	server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return sdk }, nil))
	t.Cleanup(func() {
		for session := range sdk.Sessions() {
			_ = session.Close()
		}
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

func TestHTTPServersLeaveDescriptorsToClients(t *testing.T) {
	t.Parallel()
	url := streamingServer(t)
	r := newRig(t, servers("a", fmt.Sprintf(`{"url": %q, "shared": false}`, url)))
	r.startThrough("sh", "-c", "ulimit -n 300 && exec mcplace serve")
	r.overload(300, "kept for clients")
	r.wantRoomForClients()
}

func TestProtocolSessionsLeaveDescriptorsToClients(t *testing.T) {
	t.Parallel()
	url := streamingServer(t)
	r := newRig(t, servers("a", fmt.Sprintf(`{"url": %q}`, url)))
	r.startThrough("sh", "-c", "ulimit -n 240 && exec mcplace serve")
	refused := false
	for i := 0; i < 240 && !refused; i++ {
		answer := r.rpc(r.lease(fmt.Sprint("s", i), ""), "tools/call", "a__echo", "{}")
		refused = strings.Contains(answer, "kept for clients")
	}
	if !refused {
		t.Fatal("no protocol session was refused")
	}
	r.wantRoomForClients()
}

// wantRoomForClients connects 20 clients at once.
func (r *rig) wantRoomForClients() {
	t := r.t
	t.Helper()
	for range 20 {
		conn, err := net.Dial("tcp", strings.TrimPrefix(r.URL, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprint(conn, "GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
		if _, err := conn.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
	}
	if strings.Contains(r.log(), "Accept error") {
		t.Error("a client had to wait for a descriptor")
	}
}

func TestRunsDoNotOverlapAfterKill9(t *testing.T) {
	t.Parallel()
	r := newRig(t, "{}")
	journal := r.path("journal")
	// A run that finds the lock taken exits, and is started again.
	entry := testserver.JSON(testserver.Options{Journal: journal, Lock: r.path("lock"), Stubborn: true}, `{"stopTimeout": 0.1}`)
	r.write("config/mcp.json", servers("a", entry))
	r.start().lease("s", "")
	r.await(1, "state=ready")
	r.stop(syscall.SIGKILL)
	r.start().await(1, "state=ready")
	if starts := testserver.Events(journal, "start"); len(starts) != 2 {
		t.Errorf("the server was started %d times, want once by each sidecar", len(starts))
	}
}

func TestSidecarStopsWhenItsStateIsRemoved(t *testing.T) {
	t.Parallel()
	old := shellRig(t, "").start()
	// It is suspended, so that the new one is there before it can notice.
	if err := errors.Join(old.cmd.Process.Signal(syscall.SIGSTOP), os.RemoveAll(old.path("state"))); err != nil {
		t.Fatal(err)
	}
	next := *old
	next.start()
	defer next.stop(syscall.SIGTERM)
	if err := old.cmd.Process.Signal(syscall.SIGCONT); err != nil {
		t.Fatal(err)
	}
	testserver.WaitGone(t, old.PID)
	<-old.exited
	if endpoint, err := sessionapi.ReadEndpoint(old.path("state")); err != nil || endpoint.PID != next.PID {
		t.Errorf("endpoint.json names pid %d, want %d (error: %v)", endpoint.PID, next.PID, err)
	}
	if old.cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("the old sidecar ended with %v", old.cmd.ProcessState)
	}
	wantText(t, old.log(), "was removed or replaced")
}

func TestEndpointFileLastsAsLongAsTheSidecar(t *testing.T) {
	t.Parallel()
	r := shellRig(t, "").start()
	if err := os.Remove(r.path("state/endpoint.json")); err != nil {
		t.Fatal(err)
	}
	testserver.Eventually(t, "endpoint.json is back", func() bool {
		endpoint, _ := sessionapi.ReadEndpoint(r.path("state"))
		return endpoint == r.Endpoint
	})
	if status, _ := r.request(r.Token, http.MethodGet, "/v1/status", ""); status != http.StatusOK {
		t.Errorf("the sidecar answers %d", status)
	}
	r.stop(syscall.SIGTERM)
	if _, err := os.Stat(r.path("state/endpoint.json")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("after the sidecar, endpoint.json gives %v", err)
	}
}

func TestWhoeverTakesAKilledSidecarsPortGetsNoOperatorsToken(t *testing.T) {
	t.Parallel()
	r := shellRig(t, "").start().stopsLast()
	r.stop(syscall.SIGKILL)
	var listener net.Listener
	testserver.Eventually(t, "the port is free", func() bool {
		var err error
		listener, err = net.Listen("tcp", strings.TrimPrefix(r.URL, "http://"))
		return err == nil
	})
	stranger := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		if strings.Contains(req.Header.Get("Authorization"), r.Token) {
			t.Errorf("%s %s has the operator's token", req.Method, req.URL)
		}
	})}}
	stranger.Start()
	defer stranger.Close()

	_, stderr, _ := r.run("sessions")
	wantText(t, stderr, "no sidecar is running")
	r.connect().hello(wire.Legacy) // it starts a sidecar, and polls for it
}

func TestAPipeInPlaceOfTheConfigHoldsNothingUp(t *testing.T) {
	t.Parallel()
	r := shellRig(t, "").start()
	r.lease("s", "")
	if err := errors.Join(syscall.Mkfifo(r.path("pipe"), 0o600), os.Rename(r.path("pipe"), r.path("config/mcp.json"))); err != nil {
		t.Fatal(err)
	}
	testserver.Eventually(t, "the status names the pipe", func() bool {
		_, status := r.request(r.Token, http.MethodGet, "/v1/status", "")
		return strings.Contains(status, "it is a pipe")
	})
	r.await(1, "state=ready")
}
