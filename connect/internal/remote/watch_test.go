package remote

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcplace/mcplace/connect/internal/shell"
	"github.com/mcplace/mcplace/internal/backoff"
)

// A world is what a schedule sees and does, on a fake clock.
type world struct {
	mu         sync.Mutex
	linkStatus linkStatus
	answer     error
	delay      time.Duration
	fleetSize  atomic.Int64
	probes     []time.Time
	reports    []error
	wakeup     chan struct{}
}

func (w *world) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// after makes a change, and lets time pass.
func (w *world) after(d time.Duration, change func()) {
	w.with(change)
	select {
	case w.wakeup <- struct{}{}:
	default:
	}
	backoff.Sleep(context.Background(), d)
	synctest.Wait()
}

func watched(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{wakeup: make(chan struct{}, 1)}
		s := &prober{
			wakeup:    w.wakeup,
			pacer:     newPacer(),
			fleetSize: w.fleetSize.Load,
			report:    func(err error) { w.with(func() { w.reports = append(w.reports, err) }) },
			status: func(reset bool) (v linkStatus) {
				w.with(func() {
					if v = w.linkStatus; reset {
						w.linkStatus = linkStatus{live: v.live}
					}
				})
				return v
			},
			probe: func() (err error) {
				var delay time.Duration
				w.with(func() { w.probes, err, delay = append(w.probes, time.Now()), w.answer, w.delay })
				backoff.Sleep(t.Context(), delay)
				return err
			},
		}
		go s.run(t.Context())
		test(t, w)
	})
}

var errDown = errors.New("down")

func TestProbesBackOffWhileOfflineAndAreRareWhileOnline(t *testing.T) {
	watched(t, func(t *testing.T, w *world) {
		w.after(5*time.Minute, func() { w.linkStatus.probeNeeded, w.answer = true, errDown })
		for i, most := range []time.Duration{1, 2, 4, 8, 16, 30, 30, 30} {
			if gap := w.probes[i+1].Sub(w.probes[i]); gap > most*time.Second || gap < most*time.Second*3/4 {
				t.Errorf("gap %d is %v, want a little under %d s", i, gap, most)
			}
		}
		w.after(time.Hour, func() { w.answer, w.probes = nil, nil })
		if !slices.Equal(w.reports, []error{errDown, nil}) || len(w.probes) < 30 || len(w.probes) > 41 {
			t.Errorf("reports = %v after %d probes in an hour", w.reports, len(w.probes))
		}
	})
}

func TestTheProbesOfAnIdleFleetDoNotGrowWithIt(t *testing.T) {
	for _, size := range []int64{1000, 30_000} {
		watched(t, func(t *testing.T, w *world) {
			w.fleetSize.Store(size)
			w.after(24*time.Hour, func() { w.linkStatus.probeNeeded = true })
			if perSecond := float64(len(w.probes)) * float64(size) / (24 * 3600); perSecond < 4.5 || perSecond > 7 {
				t.Errorf("a fleet of %d gets %.1f probes a second, want 5 to 7", size, perSecond)
			}
		})
	}
}

func TestALiveLinkDecides(t *testing.T) {
	watched(t, func(t *testing.T, w *world) {
		w.after(time.Second, func() { w.linkStatus.probeNeeded, w.answer, w.delay = true, errDown, 10*time.Second })
		w.after(time.Hour, func() { w.linkStatus.live = true }) // while the probe is failing
		w.after(time.Hour, func() { w.linkStatus.probeNeeded = true })
		if !slices.Equal(w.reports, []error{nil}) || len(w.probes) != 1 {
			t.Errorf("reports = %v after %d probes", w.reports, len(w.probes))
		}
		w.after(0, func() { w.linkStatus = linkStatus{probeNeeded: true, silenceErr: shell.ErrSilent} })
		if !slices.Equal(w.reports, []error{nil, shell.ErrSilent}) || len(w.probes) != 2 {
			t.Errorf("reports = %v after %d probes; want a report and a probe at once", w.reports, len(w.probes))
		}
	})
}
