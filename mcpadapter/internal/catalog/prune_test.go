package catalog_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/mcplace/mcplace/mcpadapter/internal/catalog"
	"github.com/mcplace/mcplace/mcpadapter/internal/storage"
	"github.com/mcplace/mcplace/placement"
)

// long is a word that makes a list too large to be stored inside its record.
var long = strings.Repeat("t", 4<<10)

// worktree returns the instance of a project's server in the nth directory.
func (f *fixture) worktree(n int) *placement.Instance {
	in := f.at(fmt.Sprint("/w/", n))
	in.Source = placement.SourceProject
	return in
}

// visit has a session list these words in a worktree, and end.
func (f *fixture) visit(n int, words string) *catalog.LastCatalog {
	in := f.worktree(n)
	f.placed = true
	_, last := f.observe(in, says(words))
	f.placed = false
	f.Remove(in.Slot)
	f.flush()
	return last
}

// storedSize returns how many keys begin with prefix, and the bytes of those and their values.
func (f *fixture) storedSize(prefix string) (keys, size int) {
	all, _ := f.bucket.All(f.t.Context())
	for key, value := range all {
		if strings.HasPrefix(key, prefix) {
			keys++
			size += len(key) + len(value)
		}
	}
	return keys, size
}

func TestAnEndedWorktreeKeepsLittleInStorageAndNothingInMemory(t *testing.T) {
	f := newFixture(t, new(storage.Memory))
	tool := weak.Make(f.visit(0, long).Table.Items(catalog.Tools)[0])
	_, before := f.storedSize("")
	f.visit(1, long)
	if _, after := f.storedSize(""); after-before > 500 {
		t.Errorf("the second worktree keeps %d bytes", after-before)
	}
	runtime.GC()
	if tool.Value() != nil {
		t.Error("its tools are still in memory")
	}
	f.want(f.worktree(0), long)
	f.restart().want(f.worktree(1), long)
}

func TestStorageIsPrunedAsItGrows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const worktrees = 1500
		f := newFixture(t, new(storage.Memory))
		for n := range worktrees {
			f.visit(n, fmt.Sprint(long[:300], n))
			<-time.After(time.Second)
		}
		records, _ := f.storedSize(`"s@`)
		contents, _ := f.storedSize("content ")
		if records > 1024+256 || contents != records {
			t.Errorf("storage has %d records and %d contents", records, contents)
		}
		f.want(f.worktree(0), "")
		f.want(f.worktree(worktrees-1024), fmt.Sprint(long[:300], worktrees-1024))
	})
}

func TestWorktreesDoNotPushAnOwnersServerOutOfStorage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, new(storage.Memory))
		f.learn("t", "/a")
		f.flush()
		<-time.After(time.Minute)
		for n := range 1024 {
			f.visit(n, "u")
		}
		f.Prune(t.Context())
		f.restart().want(f.at("/a"), "t")
	})
}

func TestOnlyTheLastRemovedEnvironmentsKeepTheirCatalogs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, new(storage.Memory))
		on := func(env string) *placement.Instance {
			in := f.at(env + ":/w")
			in.Source = placement.SourceProject
			return in
		}
		envs := []string{"host", "box"}
		for n := range 300 {
			envs = append(envs, fmt.Sprint("removed", n))
		}
		for _, env := range envs {
			f.observe(on(env), says(long[:600]+env))
			f.flush()
			<-time.After(time.Second)
		}
		f.Prune(t.Context())
		records, _ := f.storedSize(`"s@`)
		contents, _ := f.storedSize("content ")
		if records != 2+64 || contents != records {
			t.Errorf("storage has %d records and %d contents", records, contents)
		}
		for _, env := range []string{"host", "box", "removed236", "removed299"} {
			f.restart().want(on(env), long[:600]+env)
		}
	})
}

func TestALostOrDamagedContentIsLearnedAgain(t *testing.T) {
	for _, value := range [][]byte{nil, []byte("{"), []byte(`{"items":[{"name":"other"}]}`)} {
		f := newFixture(t, new(storage.Memory))
		f.visit(0, long+" p")
		all, _ := f.bucket.All(t.Context())
		for key := range all {
			if strings.HasPrefix(key, "content ") {
				_ = f.bucket.Update(t.Context(), key, func([]byte) ([]byte, error) { return value, nil })
			}
		}
		f.want(f.worktree(0), "? p")
		f.visit(0, long+" p")
		f.restart().want(f.worktree(0), long+" p")
	}
}

func TestEqualListsAreHeldOnceThoughNeverCached(t *testing.T) {
	const personal = `{"command": "s", "env": {"KEY": "${session:KEY}"}}`
	f := newFixture(t, nil)
	_, ann := f.observe(instance(t, "ann", "/w/a", personal), says("t"))
	_, bob := f.observe(instance(t, "bob", "/w/b", personal), says("t"))
	if ann.Table.Items(catalog.Tools)[0] != bob.Table.Items(catalog.Tools)[0] {
		t.Error("each has its own")
	}
}

func TestALastCatalogLetsGoOfItsConnection(t *testing.T) {
	f := newFixture(t, nil)
	in := f.at("/w/a")
	listed := says("t")
	conn, _ := f.observe(in, listed)
	weakConn := weak.Make(conn)
	weakListed := weak.Make(listed)
	runtime.GC()
	if weakConn.Value() != nil || weakListed.Value() != nil {
		t.Error("the connection or its catalog is kept")
	}
	f.want(in, "t")
}

// A stuckBucket answers no read until it is opened.
type stuckBucket struct {
	storage.Memory
	open chan struct{}
}

func (b *stuckBucket) Get(ctx context.Context, key string) ([]byte, error) {
	<-b.open
	return b.Memory.Get(ctx, key)
}

func TestACallWaitsForNoDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // a wait would be a deadlock
		bucket := &stuckBucket{open: make(chan struct{})}
		f := newFixture(t, bucket)
		in := instance(t, "ann", "/w/a", plain)
		go f.Lookup(t.Context(), in)
		synctest.Wait()
		if _, last := f.observe(in, says("t")); f.Last(in.Slot) != last {
			t.Error("the slot lacks its catalog")
		}
		close(bucket.open)
		synctest.Wait()
		f.want(f.at("/w/a"), "t")
	})
}

func TestNoCatalogIsExactWhileItsToolsAreOffTheRecord(t *testing.T) {
	f := newFixture(t, nil)
	in := instance(t, "ann", "/w/a", plain)
	f.observe(in, says("t"))
	f.recorded = false
	f.want(in, "t outdated")
	f.want(f.at("/w/a"), "")
}
