//go:build interop

package shell

import (
	"strings"
	"testing"
)

func init() { shells = []string{"dash", "bash", "busybox"} }

func TestAVariableThatTheShellRefusesIsNamed(t *testing.T) {
	k, launch := keeperOn(t, "bash")
	_, err := startOn(t, k, launch, Command{Name: "true", Env: map[string]string{"UID": "private"}})
	if err == nil || !strings.Contains(err.Error(), "variable UID") || strings.Contains(err.Error(), "private") {
		t.Errorf("got %v", err)
	}
}
