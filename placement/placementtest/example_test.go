package placementtest_test

import (
	"testing"

	"github.com/mcplace/mcplace/placement/placementtest"
)

func ExampleRunFiles() {
	var t *testing.T // that of your test function

	// Each file has a section "leases", with lines such as "ana /w/a", and a
	// section "want", which go test -update fills in.
	placementtest.RunFiles(t, "testdata/*.txtar", placementtest.Case{
		Config: `{"mcpServers": {"git": {"command": "git-mcp"}}}`,
	})
}
