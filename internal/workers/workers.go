// Package workers runs tasks on goroutines that have run others before. A new
// goroutine's stack is copied each time that it doubles, which for a call is
// several times.
package workers

import (
	"context"
	"sync/atomic"
)

// maxIdle bounds the goroutines that a pool keeps after a busy time.
const maxIdle = 32

// A Pool starts each task at once, however many are running.
type Pool struct {
	ctx   context.Context
	tasks chan func()  // unbuffered, so a send succeeds only if a goroutine waits
	idle  atomic.Int64 // the goroutines that have finished a task, and got no other
}

// New returns a Pool whose goroutines wait for tasks until ctx ends.
func New(ctx context.Context) *Pool {
	return &Pool{ctx: ctx, tasks: make(chan func())}
}

// Go runs task beside its caller, even after the pool's context has ended.
func (p *Pool) Go(task func()) {
	select {
	case p.tasks <- task:
	default:
		go p.work(task)
	}
}

func (p *Pool) work(task func()) {
	for task != nil {
		task()
		task = p.next()
	}
}

// next waits for a task. It returns nil if its goroutine is not needed.
func (p *Pool) next() func() {
	idle := p.idle.Add(1)
	defer p.idle.Add(-1)
	if idle > maxIdle {
		return nil
	}
	select {
	case task := <-p.tasks:
		return task
	case <-p.ctx.Done():
		return nil
	}
}
