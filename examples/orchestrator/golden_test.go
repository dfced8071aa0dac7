package main

import (
	_ "embed"
	"testing"

	"github.com/mcplace/mcplace/placement/placementtest"
)

var (
	//go:embed mcp.json
	mcpJSON string
	//go:embed envs.json
	envsJSON string
)

// After an edit of the config, go test -update writes the new answers for review.
func TestPlacement(t *testing.T) {
	placementtest.RunFiles(t, "testdata/*.txtar", placementtest.Case{Config: mcpJSON, Envs: envsJSON})
}
