package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const projectText = `{"mcpServers": {
  "lint": {"command": "./lint", "env": {"A": "${session:A}"}},
  "old": {"command": "./old", "enabled": false},
  "web": {"url": "https://web.example", "enabled": false},
  "far": {"command": "a", "runOn": "host", "enabled": false},
  "git": {"enabled": false},
  "db": {"enabled": true, "description": "needed here"}
}}`

func TestProjectAddsAndSwitches(t *testing.T) {
	got, problems := ParseProject(projectText)
	want := Project{
		Servers: map[string]Server{
			"lint": {Command: "./lint", Env: map[string]string{"A": "${session:A}"}},
			"old":  {Command: "./old", Policy: Policy{Disabled: true}},
		},
		Switches: map[string]bool{"git": false, "db": true},
	}
	if diff := cmp.Diff(want, got); diff != "" || problems != nil {
		t.Errorf("(-want +got)\n%s%s", diff, lines(problems))
	}
}

func TestRefusedProjectEntryGivesOneError(t *testing.T) {
	for entry, want := range map[string]string{
		`{"url": "https://a.example", "shared": true, "oauth": true}`: "may not add an HTTP server",
		`{"command": "a", "runOn": "location"}`:                       `may not set "runOn"`,
		`{"command": "a", "shared": false}`:                           `may not set "shared"`,
		`{"command": "a", "oauth": false}`:                            `may not set "oauth"`,
		`{"command": "a", "headersHelper": "b"}`:                      `may not set "headersHelper"`,
		`{"command": "a b", "args": 1, "cwd": [], "timeout": -1}`:     `"args" must be a list`,
		`{"enabled": false, "timeout": 5}`:                            "all that a project may set",
		`{"enabled": false, "enabled": true}`:                         "all that a project may set",
		`{"enabled": "off"}`:                                          "all that a project may set",
		`{"args": ["a"]}`:                                             "all that a project may set",
		`{}`:                                                          "all that a project may set",
		`{"enabeld": false}`:                                          `did you mean "enabled"?`,
		`{"enabled": false}, "x": {"enabled": true}, "x": 1`:          "is defined twice",
		`false`: "must be an object",
	} {
		t.Run(entry, func(t *testing.T) {
			p, problems := ParseProject(string(withEntry(entry)))
			wantOne(t, problems, `error: line 3: server "x": `)
			wantOne(t, problems, want)
			if len(p.Servers) != 1 || len(p.Switches) != 0 {
				t.Errorf("project = %v, want only the good server", p)
			}
		})
	}
}

func projectOf(programs int) string {
	var b strings.Builder
	for i := range programs {
		fmt.Fprintf(&b, `"s%d": {"command": "a"}, "switch%[1]d": {"enabled": false},`, i)
	}
	return `{"mcpServers": {` + b.String() + `}}`
}

func TestRefusedProjectFileGivesOneError(t *testing.T) {
	if p, problems := ParseProject(projectOf(32)); len(p.Servers) != 32 || problems != nil {
		t.Errorf("32 programs give %d:\n%s", len(p.Servers), lines(problems))
	}
	for text, want := range map[string]string{
		``:                      "empty",
		`{"mcpServers": {"half`: "ends too early",
		projectOf(33):           "more than 32 servers",
		projectOf(1) + strings.Repeat(" ", 256<<10):          "limit of 256 KiB",
		strings.Repeat("[", 100):                             "deeper than",
		`{"a": {"command": "a"}, "b": {"command": "b"}}`:     `belongs inside "mcpServers"`,
		`{"limits": {"deniedHosts": []}, ` + oneServer + `}`: "may not set limits",
	} {
		p, problems := ParseProject(text)
		wantOne(t, problems, want)
		if Err(problems) == nil || len(p.Servers)+len(p.Switches) > 0 {
			t.Errorf("ParseProject(%.40q) = %v", text, p)
		}
	}
}

func BenchmarkParseProject(b *testing.B) {
	for name, text := range map[string]string{"usual": projectOf(1), "hostile": "{" + unknownKeys(18000) + "}"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				ParseProject(text)
			}
		})
	}
}
