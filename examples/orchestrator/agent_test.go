package main

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcplace/mcplace/lease"
)

func TestRenewHoldsTheSessionAndThenReleasesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(lease.MemStore)
		defer store.Close()
		session, err := store.Set(t.Context(), agent{"ana", lease.Location{Env: lease.Host, Cwd: "/w/a"}}.request(time.Minute))
		check(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		check(t, renew(ctx, store, session)) // a renewal fails once the session has expired
		if _, err := store.Get(t.Context(), "ana"); !errors.Is(err, lease.ErrNotFound) {
			t.Errorf("afterwards: %v, want ErrNotFound", err)
		}
	})
}

func TestBadAgentsAreRefused(t *testing.T) {
	for _, args := range [][]string{nil, {"/w/a"}, {"ana=w/a"}, {"ana=gpu:"}, {"ana=/w/a", "ana=/w/b"}} {
		if agents, err := parseAgents(args); err == nil {
			t.Errorf("%q gave %v, want an error", args, agents)
		}
	}
}
