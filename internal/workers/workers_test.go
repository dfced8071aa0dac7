package workers

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

// The bubble also fails the test if a goroutine outlasts the context.
func TestAPoolStartsEveryTaskAndKeepsFewGoroutines(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		p := New(ctx)
		var started atomic.Int64
		start := func(tasks int) (release chan struct{}) {
			release = make(chan struct{})
			started.Store(0)
			for range tasks {
				p.Go(func() {
					started.Add(1)
					<-release
				})
			}
			synctest.Wait()
			if n := started.Load(); n != int64(tasks) {
				t.Errorf("%d of %d tasks have started", n, tasks)
			}
			return release
		}
		wantIdle := func(want int64) {
			t.Helper()
			synctest.Wait()
			if n := p.idle.Load(); n != want {
				t.Errorf("%d goroutines are idle, want %d", n, want)
			}
		}

		close(start(3 * maxIdle))
		wantIdle(maxIdle)
		release := start(5)
		wantIdle(maxIdle - 5)
		close(release)
		cancel()
		wantIdle(0)
		close(start(1))
	})
}
