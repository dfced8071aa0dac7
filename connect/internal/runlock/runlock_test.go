package runlock

import (
	"context"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// timed returns a hold, and how long it was waited for.
func timed(t *testing.T, acquire func(context.Context) (Hold, error)) (Hold, time.Duration) {
	t.Helper()
	began := time.Now()
	hold, err := acquire(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return hold, time.Since(began)
}

func TestLockLastsAsLongAsAnyProgram(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	synctest.Test(t, func(t *testing.T) {
		earlier, later := &Lock{Path: path}, &Lock{Path: path}
		first, _ := timed(t, earlier.ForHost)
		second, _ := timed(t, earlier.ForRemote)
		first.Release()
		first.Release()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := later.ForHost(ctx); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("while another has a program: %v", err)
		}
		second.Release()
		hold, waited := timed(t, later.ForRemote)
		defer hold.Release()
		if waited != 0 {
			t.Errorf("after an orderly end a start waited %v", waited)
		}
	})
}

func TestStartsWaitAfterADeath(t *testing.T) {
	path := filepath.Join(t.TempDir(), "lock")
	synctest.Test(t, func(t *testing.T) {
		dead, _ := timed(t, (&Lock{Path: path}).ForHost)
		time.AfterFunc(time.Second-1, func() { dead.File.Close() })
		later := &Lock{Path: path, procDir: t.TempDir()}
		host, forHost := timed(t, later.ForHost)
		defer host.Release()
		remote, forRemote := timed(t, later.ForRemote)
		defer remote.Release()
		if forHost != time.Second+hostDelay || forRemote != remoteDelay-hostDelay {
			t.Errorf("the host waited %v, and an environment %v more", forHost, forRemote)
		}
	})
}
