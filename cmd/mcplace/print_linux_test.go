package main

import (
	"strings"
	"testing"
)

func TestColorIsForTerminalsThatWantIt(t *testing.T) {
	for _, c := range []struct {
		noColor, term string
		want          string
	}{{"", "xterm", "\x1b[32mready\x1b[0m"}, {"1", "xterm", "ready"}, {"", "dumb", "ready"}} {
		t.Setenv("NO_COLOR", c.noColor)
		t.Setenv("TERM", c.term)
		var out strings.Builder
		p := newPrinter(terminal(t, ""))
		p.out = &out
		p.printTable([]string{"NAME", "STATE", "PID"}, [][]string{{"größer", "ready", "1"}, {"", "unknown", "2"}})
		if want := "NAME    STATE    PID\ngrößer  " + c.want + "    1\n-       unknown  2\n"; out.String() != want {
			t.Errorf("with %+v got %q, want %q", c, &out, want)
		}
	}
}
