package sidecar

import (
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"syscall"
	"testing"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/paths"
)

func TestAConfigFromAPipeKeepsItsOwnProblems(t *testing.T) {
	dir := t.TempDir()
	pipe := filepath.Join(dir, "mcp.json")
	if err := syscall.Mkfifo(pipe, 0o600); err != nil {
		t.Fatal(err)
	}
	go func() {
		if err := os.WriteFile(pipe, []byte(`{"mcpServers": {"good": {"command": "x"}, "bad": {}}}`), 0o600); err != nil {
			t.Error(err)
		}
	}()
	f, err := loadFiles(paths.Paths{Config: pipe, Envs: filepath.Join(dir, "envs.json")}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	first := f.problems()
	if len(first) != 1 || first[0].Server != "bad" {
		t.Fatalf("the problems are %v", first)
	}
	changed := f.read(false)
	if later := f.problems(); changed || !reflect.DeepEqual(later, first) {
		t.Errorf("the next read reports a change (%t), or other problems: %v", changed, later)
	}
}
