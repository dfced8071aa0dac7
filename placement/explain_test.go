package placement_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

func TestExplain(t *testing.T) {
	cfg, _ := config.Parse([]byte(`{"mcpServers": {
		"git": {"command": "x"}, "docs": {"url": "https://d.example"}, "off": {"command": "x", "enabled": false},
		"cuda": {"command": "x", "shared": "location", "runOn": {"env": "nowhere"}}}}`))
	at := lease.Location{Env: lease.Host, Cwd: "/w/a"}
	p := placement.Place(cfg, []lease.Lease{
		{Session: "s1", Location: at},
		{Session: "s2", Location: at, Project: lease.Project{Text: `{"mcpServers": {"git": {"enabled": false}, "web": {"url": "https://w.example"}}}`}},
		{Session: "s3", Location: at},
	}, testFleet, placement.Work{"s1": {lease.Host}, "s2": {lease.Host}})

	for ref, want := range map[string][]string{
		"git":                     {"where its location is", "s2 at /w/a: its project file switches it off", "s3 at /w/a: not where this session works"},
		"docs":                    {"shared by all", "[s1 at /w/a s2 at /w/a]"},
		p.Instances[0].ID.Short(): {"shared by all"},
		"off":                     {"disabled"},
		"cuda":                    {"all sessions at its location", `It does not run: environment "nowhere" is unknown`},
		"web":                     {"s2 at /w/a: project file"},
		"gti":                     {"the candidates are cuda, docs, git, off"},
	} {
		e, err := placement.Explain(cfg, p, ref)
		for _, part := range want {
			if got := fmt.Sprint(e, err); !strings.Contains(got, part) {
				t.Errorf("the explanation of %s lacks %q: %s", ref, part, got)
			}
		}
	}
}
