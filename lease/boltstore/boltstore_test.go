package boltstore_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/mcplace/mcplace/internal/statedb"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/lease/boltstore"
	"github.com/mcplace/mcplace/lease/leasetest"
	"github.com/mcplace/mcplace/lease/secret"
)

func TestMain(m *testing.M) {
	if path := os.Getenv("BOLTSTORE_WRITER"); path != "" {
		fmt.Fprintln(os.Stderr, writeForever(path, os.Args[1]))
		os.Exit(1)
	}
	m.Run()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *boltstore.Store {
	t.Helper()
	store, err := boltstore.Open(path, boltstore.Options{})
	must(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

func TestSuite(t *testing.T) {
	leasetest.Run(t, func(t *testing.T) lease.Store { return open(t, filepath.Join(t.TempDir(), "leases.db")) })
}

// writeForever leases sessions, releases every other one, and prints each outcome once it is acknowledged.
func writeForever(path, prefix string) error {
	store, err := boltstore.Open(path, boltstore.Options{})
	for i := 0; err == nil; i++ {
		var s lease.Session
		s, err = store.Set(context.Background(), lease.Request{Session: fmt.Sprint(prefix, i), Holder: lease.Holder{Generation: 2}, TTL: time.Hour})
		if err == nil && i%2 == 1 {
			s.Nonce, err = "released", store.Release(context.Background(), s.Session, s.Holder)
		}
		if err == nil {
			_, err = fmt.Println(s.Session, s.Nonce)
		}
	}
	return err
}

func TestSurvivesKill(t *testing.T) {
	path := filepath.Join(t.TempDir(), "leases.db")
	acknowledged := map[string]string{}
	for round := range 4 {
		child := exec.CommandContext(t.Context(), os.Args[0], fmt.Sprint("r", round, "-"))
		child.Env, child.Stderr = append(os.Environ(), "BOLTSTORE_WRITER="+path), os.Stderr
		out, err := child.StdoutPipe()
		must(t, err)
		must(t, child.Start())
		n := 0
		for lines := bufio.NewScanner(out); lines.Scan(); {
			name, nonce, _ := bytes.Cut(lines.Bytes(), []byte(" "))
			acknowledged[string(name)] = string(nonce)
			if n++; n == 1 && round == 0 {
				if _, err := boltstore.Open(path, boltstore.Options{}); !errors.Is(err, boltstore.ErrLocked) {
					t.Errorf("a second opener: %v", err)
				}
			}
			if n == 10+round {
				must(t, child.Process.Kill())
			}
		}
		if err := child.Wait(); n < 10+round {
			t.Fatalf("the writer stopped by itself: %v", err)
		}
	}
	store := open(t, path)
	for name, nonce := range acknowledged {
		s, err := store.Get(t.Context(), name)
		if errors.Is(err, lease.ErrNotFound) {
			s.Nonce = "released"
		}
		if _, err := store.Set(t.Context(), lease.Request{Session: name}); s.Nonce != nonce || !errors.Is(err, lease.ErrSuperseded) {
			t.Errorf("%s is %q, want %q; an old holder gets %v", name, s.Nonce, nonce, err)
		}
	}
}

func TestRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "leases.db")
		store := open(t, path)
		vars := map[string]secret.Value{"TOKEN": secret.New("hunter2-hunter2")}
		before, err := store.Set(t.Context(), lease.Request{Session: "s", TTL: 10 * time.Second, Vars: vars})
		must(t, err)
		_, err = store.Set(t.Context(), lease.Request{Session: "expired", TTL: time.Second})
		must(t, err)
		<-time.After(2 * time.Second)
		must(t, store.Close())
		if data, err := os.ReadFile(path); err != nil || bytes.Contains(data, []byte("hunter2")) {
			t.Errorf("a var is in the file (error: %v)", err)
		}

		<-time.After(time.Hour)
		for grace, want := range map[time.Duration]time.Duration{0: time.Minute, time.Hour: time.Hour, -1: 10 * time.Second} {
			store, err := boltstore.Open(path, boltstore.Options{Grace: grace})
			must(t, err)
			if s, err := store.Get(t.Context(), "s"); err != nil || s.Nonce != before.Nonce || !s.VarsLost() || time.Until(s.Expires) != want {
				t.Errorf("grace %v: %+v, %v; want %v to renew", grace, s, err, want)
			}
			if _, err := store.Get(t.Context(), "expired"); !errors.Is(err, lease.ErrNotFound) {
				t.Errorf("an expired session came back: %v", err)
			}
			must(t, store.Close())
		}

		store = open(t, path)
		<-time.After(25 * time.Hour)
		must(t, store.Close())
		if left := entries(t, path, "sessions"); len(left) != 0 {
			t.Errorf("a day after the end the file holds %v", left)
		}
	})
}

func entries(t *testing.T, path, bucket string) map[string]string {
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true})
	must(t, err)
	defer db.Close()
	all := map[string]string{}
	must(t, db.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte(bucket)).ForEach(func(k, v []byte) error { all[string(k)] = string(v); return nil })
	}))
	return all
}

func write(t *testing.T, path string, records map[string]string) {
	db, err := statedb.Open(path)
	must(t, err)
	defer db.Close()
	for name, text := range records {
		must(t, db.Bucket("sessions").Update(t.Context(), name, func([]byte) ([]byte, error) { return []byte(text), nil }))
	}
}

// Files of this format exist. To change what is pinned here, raise the version.
func TestFormat1(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const live = `{"session":"s","generation":2,"incarnation":"b",` +
			`"sites":[{"env":"gpu","cwd":"/w/a","project":{"text":"{}"}},{"env":"host","cwd":"/w/b","project":{"error":"denied"}}],` +
			`"work":["gpu"],"ttl":90000000000,"readOnly":true,"node":"n1","nonce":"N","hasVars":true,"superseded":["a"]}`
		const ended = `{"session":"s","generation":2,"incarnation":"b","work":null,"nonce":"N","superseded":["a"],"ended":"2000-01-01T00:00:00Z"}`
		path := filepath.Join(t.TempDir(), "leases.db")
		write(t, path, map[string]string{"s": `{"session":"s","generation":2,"incarnation":"b","nonce":"N","superseded":["a"]}`})
		req := lease.Request{
			Session: "s", Holder: lease.Holder{Generation: 2, Incarnation: "b"},
			Sites: []lease.Site{
				{Location: lease.Location{Env: "gpu", Cwd: "/w/a"}, Project: lease.Project{Text: "{}"}},
				{Location: lease.Location{Env: "host", Cwd: "/w/b"}, Project: lease.Project{Error: "denied"}},
			},
			Work: []string{"gpu"}, TTL: 90 * time.Second, ReadOnly: true, Node: "n1", Vars: map[string]secret.Value{"K": {}},
		}
		store := open(t, path)
		_, err := store.Set(t.Context(), req)
		must(t, errors.Join(err, store.Close()))
		if got := entries(t, path, "sessions")["s"]; got != live {
			t.Errorf("a live session:\n got %s\nwant %s", got, live)
		}
		store = open(t, path)
		must(t, errors.Join(store.Release(t.Context(), "s", req.Holder), store.Close()))
		if got := entries(t, path, "sessions")["s"]; got != ended {
			t.Errorf("a fence:\n got %s\nwant %s", got, ended)
		}
		if own := entries(t, path, "statedb"); own["format"] != "1" || fmt.Sprintf("%x", own["digest"]) != "443f5f19c4a8b1707d9dbaf975c5829c3b9d255c69cdd53b082ed5af9ac257ea" {
			t.Errorf("format %q, digest %x", own["format"], own["digest"])
		}
	})
}

func TestRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(path string)
		want  error
	}{
		"garbage":   {func(path string) { must(t, os.WriteFile(path, []byte("junk"), 0o600)) }, boltstore.ErrDamaged},
		"truncated": {func(path string) { must(t, os.Truncate(path, int64(3*os.Getpagesize()))) }, boltstore.ErrDamaged},
		"not JSON":  {func(path string) { write(t, path, map[string]string{"s": "{"}) }, boltstore.ErrDamaged},
		"misfiled":  {func(path string) { write(t, path, map[string]string{"s": `{"session":"t","nonce":"N"}`}) }, boltstore.ErrDamaged},
		"newer": {func(path string) {
			db, err := bolt.Open(path, 0o600, nil)
			must(t, err)
			defer db.Close()
			must(t, db.Update(func(tx *bolt.Tx) error { return tx.Bucket([]byte("statedb")).Put([]byte("format"), []byte("2")) }))
		}, boltstore.ErrNewer},
	} {
		path := filepath.Join(t.TempDir(), "leases.db")
		must(t, open(t, path).Close())
		c.spoil(path)
		before, _ := os.ReadFile(path)
		for range 2 { // a refusal leaves no lock behind
			if _, err := boltstore.Open(path, boltstore.Options{}); !errors.Is(err, c.want) {
				t.Errorf("%s: got %v, want %v", name, err, c.want)
			}
		}
		if after, err := os.ReadFile(path); err != nil || !bytes.Equal(before, after) {
			t.Errorf("%s: the file changed (error: %v)", name, err)
		}
	}
}
