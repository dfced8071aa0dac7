package sessionapi_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/mcplace/mcplace/internal/sessionapi"
	"github.com/mcplace/mcplace/lease"
)

func decode(body string) (sessionapi.Put, error) {
	var p sessionapi.Put
	err := json.Unmarshal([]byte(body), &p)
	return p, err
}

func TestTTL(t *testing.T) {
	for text, want := range map[string]time.Duration{
		`null`: time.Minute, `0`: 0, `"0s"`: 0, `1.5`: 1500 * time.Millisecond, `1e2`: 100 * time.Second, `"30"`: 30 * time.Second,
		`"5m"`: 5 * time.Minute, `-1`: -time.Second, `1e-12`: 1, `9223372036.854776`: 1<<63 - 1,
	} {
		if p, err := decode(`{"ttl": ` + text + `}`); err != nil || p.Request("s").TTL != want {
			t.Errorf("%s: got %v, %v; want %v", text, p.Request("s").TTL, err, want)
		}
	}
	for _, text := range []string{`"soon"`, `""`, `true`, `[1]`, `1e10`, `"NaN"`, `"Inf"`} {
		if _, err := decode(`{"ttl": ` + text + `}`); err == nil || !strings.Contains(err.Error(), "give seconds") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func TestDefaults(t *testing.T) {
	p, err := decode(`{"locations": [{"cwd": "/w"}]}`)
	want := lease.Request{Session: "s", TTL: time.Minute, Sites: []lease.Site{{Location: lease.Location{Env: "host", Cwd: "/w"}}}}
	if got := p.Request("s"); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestRoundTrip(t *testing.T) {
	for _, body := range []string{
		`{"generation":0,"ttl":0}`,
		`{"generation":0,"ttl":0.25,"work":[]}`,
		`{"generation":1,"incarnation":"a","ttl":60,"work":["host"],"readOnly":true,` +
			`"locations":[{"env":"host","cwd":"/w/a","project":{"text":"{}"}}],"vars":{"TOKEN":"hunter2"}}`,
	} {
		p, err := decode(body)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := sessionapi.Encode(p.Request("s")); err != nil || string(got) != body {
			t.Errorf("got %s, %v; want %s", got, err, body)
		}
		if logged, _ := json.Marshal(p); strings.Contains(string(logged), "hunter2") {
			t.Errorf("a Put shows its vars: %s", logged)
		}
	}
}
