package remote

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcplace/mcplace/internal/urgent"
)

func TestRoutineProbesAreSpreadAndNoneWaitsForAHungOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pacer, begun := newPacer(), new(atomic.Int64)
		var needed atomic.Bool
		hurried := make(chan struct{}, 1)
		watch := func(wakeup chan struct{}) {
			go (&prober{
				fleetSize: func() int64 { return 1 },
				wakeup:    wakeup, pacer: pacer, report: func(error) {},
				status: func(bool) linkStatus { return linkStatus{probeNeeded: true} },
				probe: func() error {
					begun.Add(1)
					needed.CompareAndSwap(false, wakeup == hurried)
					<-t.Context().Done()
					return nil
				},
			}).run(t.Context())
			synctest.Wait()
		}
		for range 3 * maxProbes {
			watch(nil)
		}
		if watch(hurried); begun.Load() != maxProbes {
			t.Errorf("%d probes began at once", begun.Load())
		}
		hurried <- struct{}{}
		if synctest.Wait(); !needed.Load() {
			t.Error("a probe that a start has asked for waits for its turn")
		}
		<-time.After(2 * maxProbeTurn)
		if synctest.Wait(); begun.Load() != 3*maxProbes+1 {
			t.Errorf("%d probes have begun, behind others that hang", begun.Load())
		}
	})
}

func TestAProbeThatWasAskedForTakesNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		full := newPacer()
		for range maxProbes {
			full <- struct{}{}
		}
		var reports atomic.Int64
		for _, ctx := range []context.Context{t.Context(), urgent.Mark(t.Context())} {
			go (&prober{
				fleetSize: func() int64 { return 1 },
				pacer:     full, report: func(error) { reports.Add(1) },
				status: func(bool) linkStatus { return linkStatus{probeNeeded: true} },
				probe:  func() error { return nil },
			}).run(ctx)
		}
		synctest.Wait()
		if reports.Load() != 1 {
			t.Errorf("%d probes have answered with every turn taken, want only the urgent one", reports.Load())
		}
	})
}
