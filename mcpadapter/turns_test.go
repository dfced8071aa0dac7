package mcpadapter

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcplace/mcplace/internal/backoff"
)

func TestStreamsLookOneAtATimeAndHalfTheTime(t *testing.T) {
	for _, cost := range []time.Duration{maxLooking / 10, maxLooking, 10 * maxLooking} {
		synctest.Test(t, func(t *testing.T) {
			const streams = 100
			turns := newTurns()
			start := time.Now()
			var looking atomic.Int32
			var wg sync.WaitGroup
			for range streams {
				wg.Go(func() {
					turns.take <- struct{}{}
					turns.use(func() {
						if looking.Add(1) > 1 {
							t.Error("two streams look at once")
						}
						backoff.Sleep(t.Context(), cost)
						looking.Add(-1)
					})
				})
			}
			wg.Wait()
			turns.take <- struct{}{}
			if took := time.Since(start); took != 2*streams*cost {
				t.Errorf("%d looks of %v took %v", streams, cost, took)
			}
		})
	}
}

func TestALookThatHangsHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := newTurns()
		start := time.Now()
		hung := make(chan struct{})
		turns.take <- struct{}{}
		go turns.use(func() { <-hung })

		turns.take <- struct{}{}
		if waited := time.Since(start); waited != maxTurn {
			t.Errorf("the next stream waited %v, want %v", waited, maxTurn)
		}
		close(hung)
		synctest.Wait()
		if len(turns.take) != 1 {
			t.Error("the look that hung has ended another's turn")
		}
	})
}
