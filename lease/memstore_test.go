package lease_test

import (
	"errors"
	"iter"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/lease/secret"
)

func wait(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func TestJournalFollowsASessionsLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		written := make(chan lease.Record, 10)
		store := lease.Restore(nil, 0, func(_ string, r lease.Record) error { written <- r; return nil })
		defer store.Close()
		req := lease.Request{Session: "s", TTL: time.Minute, Vars: map[string]secret.Value{"K": secret.New("v")}}
		if _, err := store.Set(t.Context(), req); err != nil {
			t.Fatal(err)
		}
		if r := <-written; !r.VarsLost() {
			t.Errorf("the journal got %+v, want no vars", r)
		}
		if _, err := store.Renew(t.Context(), "s", req.Holder); err != nil || len(written) != 0 {
			t.Errorf("Renew: error %v, %d writes", err, len(written))
		}
		if r := <-written; !r.Ended.Equal(time.Now()) {
			t.Errorf("on expiry the journal got %+v", r)
		}
		ended := time.Now()

		next, stop := iter.Pull2(store.Watch(t.Context()))
		defer stop()
		if u, err, _ := next(); err != nil || len(u.Sessions) != 0 {
			t.Errorf("after the expiry a watch has %+v, %v", u, err)
		}
		if r := <-written; r.Nonce != "" || time.Since(ended) != lease.FenceTTL {
			t.Errorf("after %v the journal got %+v, want the zero Record after a day", time.Since(ended), r)
		}
		if _, err := store.Set(t.Context(), lease.Request{Session: "other"}); err != nil {
			t.Fatal(err)
		}
		if u, _, _ := next(); len(u.Ended) != 0 {
			t.Errorf("the end of the fence was reported as %+v", u)
		}
	})
}

func TestFailedJournalRefusesTheChange(t *testing.T) {
	var fail error
	store := lease.Restore(nil, 0, func(string, lease.Record) error { return fail })
	defer store.Close()
	first, err := store.Set(t.Context(), lease.Request{Session: "s"})
	if err != nil {
		t.Fatal(err)
	}
	fail = errors.New("disk full")
	if _, err := store.Set(t.Context(), lease.Request{Session: "s", Holder: lease.Holder{Generation: 1}}); !errors.Is(err, fail) {
		t.Errorf("Set: %v", err)
	}
	if err := store.Release(t.Context(), "s", first.Holder); !errors.Is(err, fail) {
		t.Errorf("Release: %v", err)
	}
	if got, err := store.Get(t.Context(), "s"); err != nil || got.Nonce != first.Nonce {
		t.Errorf("Get: %+v, %v", got, err)
	}
}

func TestRestoreGivesGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var records []lease.Record
		for name, ttl := range map[string]time.Duration{"short": time.Second, "long": time.Hour, "never": 0} {
			r, err := lease.Record{}.Set(lease.Request{Session: name, TTL: ttl}, "n", time.Now().Add(-100*time.Hour))
			if err != nil {
				t.Fatal(err)
			}
			records = append(records, r)
		}
		store := lease.Restore(records, time.Minute, nil)
		defer store.Close()
		for _, step := range []struct {
			wait time.Duration
			live int
		}{{time.Minute - 1, 3}, {1, 2}, {59*time.Minute - 1, 2}, {1, 1}, {100 * time.Hour, 1}} {
			wait(step.wait)
			for u, err := range store.Watch(t.Context()) {
				if err != nil || len(u.Sessions) != step.live {
					t.Fatalf("%d sessions, want %d (error: %v)", len(u.Sessions), step.live, err)
				}
				break
			}
		}
	})
}

func TestCloseEndsWatchesAndChanges(t *testing.T) {
	var store lease.MemStore
	if _, err := store.Set(t.Context(), lease.Request{Session: "s"}); err != nil {
		t.Fatal(err)
	}
	var watchErr error
	for _, watchErr = range store.Watch(t.Context()) {
		store.Close()
	}
	_, setErr := store.Set(t.Context(), lease.Request{Session: "s"})
	_, renewErr := store.Renew(t.Context(), "s", lease.Holder{})
	for i, err := range []error{watchErr, setErr, renewErr, store.Release(t.Context(), "s", lease.Holder{})} {
		if err == nil {
			t.Errorf("call %d succeeded on a closed store", i)
		}
	}
}
