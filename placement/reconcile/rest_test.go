package reconcile

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcplace/mcplace/internal/backoff"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
)

// An unusedDriver is for a loop that starts nothing.
type unusedDriver struct{ Driver[Conn] }

func TestALongPlanRestsOnlyOnceACallHasCome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New[Conn](new(lease.MemStore), unusedDriver{}, Options{})
		defer l.Shutdown(context.Background()) //nolint:errcheck // it has no runs
		synctest.Wait()
		const batches = 10
		// The call comes while this batch is made, and the last is followed by no rest.
		for _, c := range []struct{ callAt, rests int }{{0, 9}, {-1, 0}, {6, 3}} {
			start := time.Now()
			l.carryOut(plan{batches: func(yield func(placed) bool) {
				for i := range batches {
					backoff.Sleep(t.Context(), maxPlanning)
					if i == c.callAt {
						if _, err := l.Acquire(t.Context(), placement.Slot{}); !errors.Is(err, ErrNoInstance) {
							t.Error(err)
						}
					}
					yield(placed{cause: configChanged, more: i < batches-1})
				}
			}})
			if took, want := time.Since(start), time.Duration(batches+c.rests)*maxPlanning; took != want {
				t.Errorf("with a call at batch %d the plan took %v, want %v", c.callAt, took, want)
			}
		}
	})
}
