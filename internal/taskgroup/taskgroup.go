// Package taskgroup runs goroutines that their owner can wait for, while others
// may still be trying to start more.
package taskgroup

import (
	"context"
	"sync"
)

// A Group is a [sync.WaitGroup] that can be closed. The zero Group is open.
type Group struct {
	mu      sync.Mutex // a leaf; it keeps a start from crossing the wait
	closed  bool
	running sync.WaitGroup
}

// Go runs task on a goroutine, unless the group is closed.
func (g *Group) Go(task func()) { g.TryGo(task) }

// TryGo is Go, and reports whether the group was open.
func (g *Group) TryGo(task func()) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return false
	}
	g.running.Go(task)
	return true
}

// Close makes Go do nothing from now on.
func (g *Group) Close() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
}

// Wait returns when all tasks of a closed group have ended, or ctx has.
func (g *Group) Wait(ctx context.Context) {
	done := make(chan struct{})
	go func() {
		g.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
	}
}
