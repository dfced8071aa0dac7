package connect_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/mcplace/mcplace/internal/testserver"
	"github.com/mcplace/mcplace/placement/config"
)

const engineFlag = "-mcp-test-engine-client"

// engine returns an environment like docker exec at its worst: a daemon runs the
// command, and neither closes its stdin nor signals it when the client is gone.
func engine(t *testing.T) config.Env {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go engineRun(conn)
		}
	}()
	self, _ := os.Executable()
	return execEnv("box", "env", "GORACE=atexit_sleep_ms=0", self, engineFlag, l.Addr().String())
}

func engineRun(conn net.Conn) {
	defer conn.Close()
	in := bufio.NewReader(conn)
	line, _ := in.ReadBytes('\n')
	var argv []string
	if json.Unmarshal(line, &argv) != nil {
		return
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	if cmd.Start() != nil {
		return
	}
	go io.Copy(stdin, in) //nolint:errcheck // it ends with either side
	_, _ = io.Copy(conn, stdout)
	_, _ = io.Copy(io.Discard, stdout)
	_ = cmd.Wait()
}

// engineClientMain makes the test binary the engine's client.
func engineClientMain() {
	if len(os.Args) < 4 || os.Args[1] != engineFlag {
		return
	}
	conn, err := net.Dial("tcp", os.Args[2])
	if err == nil {
		err = json.NewEncoder(conn).Encode(os.Args[3:])
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	go io.Copy(conn, os.Stdin) //nolint:errcheck // it ends with either side
	_, _ = io.Copy(os.Stdout, conn)
	os.Exit(0)
}

func aProcessThatOutlivesItsLauncherIsEnded(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T, config.Server, string){
		"by Stop": func(t *testing.T, entry config.Server, journal string) {
			c := start(t, sshConnector(t), onLast(entry, "/", engine(t)), nil)
			pids := family(t, journal)
			if _, err := c.Stop(t.Context()); err != nil {
				t.Error(err)
			}
			testserver.WaitGone(t, pids...)
		},
		"after kill -9": func(t *testing.T, entry config.Server, journal string) {
			kill9EndsAll(t, entry, journal, impatient(engine(t)))
		},
	}, func(t *testing.T, test func(*testing.T, config.Server, string)) {
		entry, journal := stubborn(t)
		test(t, entry, journal)
	})
}
