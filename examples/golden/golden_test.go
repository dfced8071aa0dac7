// Package golden shows how to test your own mcp.json and envs.json. After an
// edit that you meant, rewrite the files' answers with:
//
//	go test ./examples/golden -update
package golden

import (
	_ "embed"
	"testing"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement/placementtest"
)

var (
	//go:embed mcp.json
	servers string
	//go:embed envs.json
	envs string
)

func TestFiles(t *testing.T) {
	placementtest.RunFiles(t, "testdata/*.txtar", placementtest.Case{Config: servers, Envs: envs})
}

func TestInline(t *testing.T) {
	placementtest.Run(t, placementtest.Case{
		Name:   "a worktree gets its own server",
		Config: `{"mcpServers": {"git": {"command": "git-mcp"}}}`,
		Leases: []lease.Lease{{Session: "s1", Location: lease.Location{Env: lease.Host, Cwd: "/w/a"}}},
		Want: `
			git for s1 at /w/a
			  kind: host
			  run: git-mcp
			  cwd: /w/a
			  roots: file:///w/a

			lease s1 at /w/a
			  servers: git`,
	}, placementtest.Case{
		Name:    "with no GPU online, training is refused",
		Config:  servers,
		Envs:    envs,
		Offline: []string{"gpu1", "gpu2"},
		Want: `
			docs for all
			  kind: http, kept
			  url: https://docs.example/mcp
			  oauth: true

			train for all
			  kind: unplaced, kept
			  reason: no environment fits: none that is online has the labels gpu=yes. The fleet: host (online), gpu1 (offline), gpu2 (offline)`,
	})
}
