package catalog_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcplace/mcplace/mcpadapter/internal/storage"
	"github.com/mcplace/mcplace/placement"
)

const recordKey = `"s" by location`

func (f *fixture) store(key, value string) {
	f.t.Helper()
	if err := f.bucket.Update(f.t.Context(), key, func([]byte) ([]byte, error) { return []byte(value), nil }); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) stored(key string) string {
	data, _ := f.bucket.Get(f.t.Context(), key)
	return string(data)
}

func TestStoredForm(t *testing.T) {
	const want = `{"version":2,"day":"2000-01-01T00:00:00Z","owner":true,` +
		`"listings":[{"entry":"eb1c77db9c086aa51c47460197c6960d","definition":"0f7521e35874f45a46149f1f4b0aafe7",` +
		`"place":"d26d8ef2a0519f86bcf9cef053b57cb3","repository":"a","day":"2000-01-01T00:00:00Z",` +
		`"parts":["6863c33228f884d730818141c732a335","866a24bb6fcef8eb915be3dd37594059",` +
		`"380888970c194ec9feb1040036bc129c","8a18e427e8121896b7dd3aae4b14dd97","5380ce1695ef2d208b488658c5b285a1"]}],` +
		`"contents":{"380888970c194ec9feb1040036bc129c":{"items":[{"uri":"r"}]},"5380ce1695ef2d208b488658c5b285a1":{"text":"<b>"},` +
		`"6863c33228f884d730818141c732a335":{"items":[{"name":"t","inputSchema":{"type":"object"}}]},` +
		`"866a24bb6fcef8eb915be3dd37594059":{"items":[{"name":"p"}]},"8a18e427e8121896b7dd3aae4b14dd97":{"items":[{"uriTemplate":"m"}]}}}`
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, new(storage.Memory))
		f.learn("t p r m <b>", "/w/a")
		f.flush()
		if got := f.stored(recordKey); got != want {
			t.Errorf("stored %s\nwant   %s", got, want)
		}

		f.store(recordKey, strings.Replace(want, `"owner":true,`, "", 1))
		f.restart().want(f.at("/w/a"), "t p r m <b>")

		unrecorded := f.restart()
		unrecorded.recorded = false
		unrecorded.want(f.at("/w/a"), "")

		for _, unreadable := range []string{
			strings.Replace(want, `"version":2`, `"version":3`, 1),
			strings.Replace(want, `"contents"`, `"disagreements":[{"part":-1}],"contents"`, 1),
			strings.Replace(want, `"contents"`, `"lost"`, 1),
			"{",
		} {
			f.store(recordKey, unreadable)
			f.restart().want(f.at("/w/a"), "")
		}
	})
}

func TestVersion1CountsOnlyWhereItsLocationIsBeyondDoubt(t *testing.T) {
	project := instance(t, "ann", "/w/a", plain)
	project.Source = placement.SourceProject
	for name, c := range map[string]struct {
		in      *placement.Instance
		key     string
		partial bool
		want    string
	}{
		"shared by all":  {in: instance(t, "", "", plain), key: `"s" on "host"`, want: "t r"},
		"HTTP":           {in: instance(t, "ann", "", `{"url": "https://example.test"}`), key: `"s" on "host"`, partial: true, want: "t ?"},
		"a project's":    {in: project, key: `"s@/w/a" on "host"`, want: "t r"},
		"in a directory": {in: instance(t, "ann", "/w/a", plain), key: `"s" on "host"`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, new(storage.Memory))
			old := fmt.Sprintf(`{"version":1,"definition":%q,"day":%q,"catalog":{"tools":[%s],"resources":[{"uri":"r"}]},"partial":%t}`,
				c.in.DefinitionID(), time.Now().Format(time.RFC3339), tool("t"), c.partial)
			f.store(c.key, old)
			f.want(c.in, c.want)

			f.observe(c.in, says("new"))
			f = f.restart()
			f.want(c.in, "new")
			f.want(f.at("/w/b"), "")
			if got := f.stored(c.key); got != old {
				t.Errorf("an older build would read %s", got)
			}
		})
	}
}

func TestABurstOfListingsIsWrittenOnce(t *testing.T) {
	f := newFixture(t, new(storage.Memory))
	f.learn("old", "/w/a")
	f.learn("new", "/w/a")
	if saves := f.flush(); saves != 1 {
		t.Errorf("%d saves", saves)
	}
	f.restart().want(f.at("/w/a"), "new")
}

func TestAStoredCatalogIsConfirmedDailyAndDroppedAfterThirtyDays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		f := newFixture(t, new(storage.Memory))
		for range 2 {
			<-time.After(day)
			for _, want := range []int{1, 0} {
				f.learn("t", "/w/a")
				if saves := f.flush(); saves != want {
					t.Errorf("%d saves, want %d", saves, want)
				}
			}
		}

		f.store("damaged", "{")
		<-time.After(30 * day)
		f.Prune(t.Context())
		if f.stored(recordKey) == "" || f.stored("damaged") != "" {
			t.Error("after 30 days the record is gone, or the damaged one is not")
		}
		<-time.After(time.Second)
		f.Prune(t.Context())
		if got := f.stored(recordKey); got != "" {
			t.Errorf("storage has %s", got)
		}
	})
}
