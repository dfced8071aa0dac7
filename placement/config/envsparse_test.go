package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// everyEnvKey uses each key of envs.json.
const everyEnvKey = `{
  "$schema": "envs.schema.json",
  "version": 1,
  "zoo": {"type": "exec", "command": ["docker", "exec", "-i", "zoo"], "via": "h2"},
  "gpu": {"type": "ssh", "host": "gpu.example", "user": "dev", "port": 2222, "identityFile": "~/key", "knownHosts": "~/hosts",
          "id": "h2", "labels": {"gpus": 2}, "maxInstances": 40, "silenceTimeout": "1m"}
}`

func TestEveryEnvKeyIsRead(t *testing.T) {
	got, problems := ParseEnvs([]byte(everyEnvKey))
	want := Envs{
		{Name: "zoo", Type: EnvExec, Command: []string{"docker", "exec", "-i", "zoo"}, Via: "h2"},
		{
			Name: "gpu", Type: EnvSSH, Host: "gpu.example", User: "dev", Port: 2222, IdentityFile: "~/key", KnownHosts: "~/hosts",
			ID: "h2", Labels: map[string]string{"gpus": "2"}, MaxInstances: 40, SilenceTimeout: time.Minute,
		},
	}
	if diff := cmp.Diff(want, got); diff != "" || problems != nil {
		t.Errorf("(-want +got)\n%s%s", diff, lines(problems))
	}
}

// chain writes envs.json from words such as "box>gpu": box, reached via gpu.
func chain(words string) []byte {
	var b strings.Builder
	for word := range strings.FieldsSeq(words) {
		name, via, _ := strings.Cut(word, ">")
		fmt.Fprintf(&b, "%q: {\"type\": \"ssh\", \"host\": \"a\", \"via\": %q},\n", name, via)
	}
	return []byte("{" + b.String() + "}")
}

func unchain(envs Envs) string {
	var words []string
	for _, env := range envs {
		words = append(words, strings.TrimSuffix(env.Name+">"+env.Via, ">"))
	}
	return strings.Join(words, " ")
}

func TestBadEnvIsLeftOutAlone(t *testing.T) {
	for entry, want := range map[string]string{
		`"host": {"type": "ssh", "host": "a"}`:                 "is reserved",
		`"x": {"type": "ssh", "host": "a", "id": "host"}`:      "is reserved",
		`"x": {"host": "a"}`:                                   `needs a "type"`,
		`"x": {"type": "ssh"}`:                                 `needs a "host"`,
		`"x": {"type": "ssh", "host": "me@a:22"}`:              `the user goes in "user"`,
		`"x": {"type": "ssh", "host": "a", "port": 0}`:         "from 1 to 65535",
		`"x": {"type": "ssh", "host": "a", "knownHost": "b"}`:  `did you mean "knownHosts"?`,
		`"x": {"type": "ssh", "host": "a", "command": ["b"]}`:  `is for the type "exec"`,
		`"x": {"type": "exec", "command": []}`:                 `needs a "command"`,
		`"x": {"type": "exec", "command": ["a"], "host": "b"}`: `is for the type "ssh"`,
		`"x": {}, "x": {}`:                                     "is defined twice",
	} {
		envs, problems := ParseEnvs([]byte(`{"version": {"type": "ssh", "host": "::1"},` + "\n" + entry + `}`))
		wantOne(t, problems, "error: line 2: environment ")
		wantOne(t, problems, want)
		if got := unchain(envs); got != "version" {
			t.Errorf("with %s, the environments are %q", entry, got)
		}
	}
}

func TestVias(t *testing.T) {
	for _, tc := range []struct{ name, before, after, want, blamed, says string }{
		{"via the host", "", "a>host b>a", "a>host b>a", "", ""},
		{"unknown", "", "a>gone b>a c", "c", "a b", `"gone" is unknown`},
		{"behind a bad one", "", "a>gone b>a", "", "a b", `"via" names "a", which has an error`},
		{"itself", "", "a>a c", "c", "a", "in a circle"},
		{"circle", "", "a>b b>a c>a d", "d", "a b c", "in a circle"},
		{"an edit closes a circle", "a>b b", "a>b b>a", "a>b b", "b", "its last good form is kept"},
		{"a typo spares those behind it", "a b>a c", "a>gone b>a c>b", "a b>a c>b", "a", "its last good form is kept"},
		{"the way is removed", "a b>a c", "b>a c", "c", "b", `"a" is unknown`},
		{"all removed", "a", "", "", "", ""},
	} {
		t.Run(tc.name, func(t *testing.T) {
			before, _ := ParseEnvs(chain(tc.before))
			got, problems := before.Reload(chain(tc.after))
			var blamed []string
			for _, p := range problems {
				blamed = append(blamed, p.Server)
			}
			if unchain(got) != tc.want || strings.Join(blamed, " ") != tc.blamed || !strings.Contains(lines(problems), tc.says) {
				t.Errorf("got %q, want %q; problems:\n%s", unchain(got), tc.want, lines(problems))
			}
			if unchain(before) != tc.before {
				t.Errorf("Reload changed its receiver to %q", unchain(before))
			}
		})
	}
}

func TestEnvsReloadKeepsWhatTurnedBad(t *testing.T) {
	before, _ := ParseEnvs(chain("a b>a"))
	var many strings.Builder
	for i := range maxEnvs + 1 {
		fmt.Fprintf(&many, "e%d ", i)
	}
	for _, text := range []string{"", `{"a": {"ty`, `{"version": 2}`, string(chain(many.String())), `{"a": {}, "b": {"type": "ssh", "host": "a", "via": "a"}}`} {
		got, problems := before.Reload([]byte(text))
		wantOne(t, problems, "last good form")
		if diff := cmp.Diff(before, got); diff != "" {
			t.Errorf("Reload(%.40q):\n%s", text, diff)
		}
	}
}

func TestAmbiguousIDLoadsWithAWarning(t *testing.T) {
	envs, problems := ParseEnvs([]byte(`{"a": {"type": "ssh", "host": "a"}, "b": {"type": "ssh", "host": "b", "id": "a"}}`))
	wantOne(t, problems, `warning: line 1: environment "b": environment "a" is ambiguous`)
	if len(envs) != 2 {
		t.Errorf("environments = %v", envs)
	}
}
