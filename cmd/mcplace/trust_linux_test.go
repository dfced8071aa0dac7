package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// terminal returns a terminal on which the user has typed this.
func terminal(t *testing.T, typed string) *os.File {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	t.Cleanup(func() { _ = keyboard.Close() })
	must(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	must(err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	must(err)
	t.Cleanup(func() { _ = tty.Close() })
	_, err = keyboard.WriteString(typed)
	must(err)
	return tty
}

func TestTrustAsksOnATerminal(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		typed, flag    string
		asks, approves bool
	}{{"\n", "--", true, false}, {"y\n", "--", true, true}, {"n\n", "--yes", false, true}} {
		r := newRig(t, servers())
		r.write(".mcplace.json", servers("db", `{"command": "./db"}`))
		cmd := r.command("trust", c.flag)
		cmd.Stdin = terminal(t, c.typed)
		out, err := cmd.CombinedOutput()
		wantText(t, string(out), "db runs: ./db")
		if strings.Contains(string(out), "[y/N]") != c.asks || (err == nil) != c.approves || strings.Contains(r.ok("trust", "--list"), r.home) != c.approves {
			t.Errorf("%+v gave %v:\n%s", c, err, out)
		}
	}
}
