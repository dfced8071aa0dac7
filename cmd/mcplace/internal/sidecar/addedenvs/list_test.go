package addedenvs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/search"
	"github.com/mcplace/mcplace/placement/config"
)

func with(keys string) string { return `{"type": "exec", "command": ["env"], ` + keys + `}` }

// wantList reads a list one row at a time.
func (r *rig) wantList(f Filter, want string) {
	r.tb.Helper()
	var names []string
	rows, total := r.List(f, "", 1)
	for len(rows) > 0 {
		names = append(names, rows[0].Env.Name)
		rows, _ = r.List(f, rows[0].Key, 1)
	}
	if got := strings.Join(names, " "); got != want || total != len(names) {
		r.tb.Errorf("%+v gives %q and a total of %d, want %q", f, got, total, want)
	}
}

func TestListsFollowEveryChange(t *testing.T) {
	r := newRig(t, nil, `{"m": `+with(`"labels": {"pool": "ci"}`)+`}`)
	r.check(r.put("z", with(`"labels": {"pool": "gpu"}`)))
	r.check(r.put("gone", with(`"labels": {"pool": "ci"}`)))
	r.check(r.put("a", with(`"id": "i-1"`)))
	r.check(r.put("z", with(`"labels": {"pool": "ci"}`)))
	r.check(r.delete("gone"))

	r.wantList(Filter{}, "m z a")
	r.wantList(Filter{Label: "pool"}, "m z")
	r.wantList(Filter{Label: "pool=ci"}, "m z")
	r.wantList(Filter{Label: "pool=gpu"}, "")
	r.wantList(Filter{Search: search.For("I-")}, "a")
	names := []string{"a", "m", "gone", "i-1"}
	r.wantList(Filter{Names: names}, "z")
	r.wantList(Filter{Names: names, Label: "pool"}, "z")
	r.wantList(Filter{Names: names, Search: search.For("z")}, "z")
	r.wantList(Filter{Names: names, OnlyNames: true}, "m a")
	r.wantList(Filter{Names: names, OnlyNames: true, Label: "pool"}, "m")

	r.Configure(config.Config{}, r.parse(`{"a": `+box+`}`))
	r.check(r.delete("a")) // the hidden one
	r.wantList(Filter{}, "a z")
	r.wantList(Filter{Label: "pool"}, "z")
	if file, added := r.Sources(); len(file) != 1 || added != 1 {
		t.Errorf("the file has %d, and %d are added", len(file), added)
	}
}

func TestRouteIsThatOfTheWholeFleet(t *testing.T) {
	r := newRig(t, nil, `{"gate": `+with(`"id": "g"`)+`}`)
	r.check(r.put("gone", box))
	r.check(r.put("near", with(`"via": "g"`)))
	r.check(r.put("far", with(`"via": "near"`)))
	r.check(r.put("cut", with(`"via": "gone"`)))
	r.check(r.delete("gone"))
	_, fleet := r.loop.Config()
	for _, env := range fleet.Envs {
		got := fmt.Sprint(r.Route(env))
		if want := fmt.Sprint(fleet.Envs.Route(env)); got != want {
			t.Errorf("the route to %s is %s, want %s", env.Name, got, want)
		}
	}
}
