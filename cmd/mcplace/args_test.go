package main

import (
	"strings"
	"testing"
)

func TestWrongArgumentsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"logs":              "logs takes SERVER_OR_ID, and got 0 arguments",
		"plan next.json":    "plan takes only flags, and got 1 argument",
		"envs test a b":     "envs test takes NAME, and got 2 arguments",
		"tools approve git": `"mcplace tools diff" prints the whole command`,
	} {
		a := inFiles(t, nil)
		if _, err := outputOf(a, a.root(), strings.Fields(args)...); err == nil || !strings.HasSuffix(err.Error(), want) {
			t.Errorf("mcplace %s: %v, want %s", args, err, want)
		}
	}
}
