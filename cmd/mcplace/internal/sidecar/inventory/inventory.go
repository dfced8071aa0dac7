// Package inventory keeps a loop's instances and sessions in order and counts
// them, so that a page of a list costs its rows and not the whole list.
//
// It is never behind the loop: a read first takes in all that the loop has done.
// The loop only notes its events here, so no call waits for an index.
package inventory

import (
	"sync"
	"time"

	"github.com/mcplace/mcplace/placement/reconcile"
)

// catchUpDelay is how long events may wait when nobody reads.
const catchUpDelay = 100 * time.Millisecond

// An Inventory is safe for concurrent use.
type Inventory struct {
	// pendingMu is taken under the loop's lock, and under mu.
	pendingMu sync.Mutex
	pending   []reconcile.Event

	made callCounts

	// mu guards the rest.
	mu        sync.Mutex
	view      func(session string) *reconcile.View // nil until Follow
	instances *instances
	troubled  *instances // those of them that are [Troubled]
	sessions  *sessions
}

// New returns an empty Inventory. Make Observe the loop's observer, and then call Follow.
func New() *Inventory {
	return &Inventory{instances: newInstances(), troubled: newInstances(), sessions: newSessions()}
}

// Observe is for [reconcile.Options.OnEvent].
func (x *Inventory) Observe(e reconcile.Event) {
	if e.All {
		return
	}
	if e.Status != nil {
		x.made.track(e.Status.Instance.ID, e.Removed)
	}
	x.pendingMu.Lock()
	defer x.pendingMu.Unlock()
	if len(x.pending) == 0 {
		time.AfterFunc(catchUpDelay, func() { x.read(func() {}) })
	}
	x.pending = append(x.pending, e)
}

// Follow gives the inventory the loop's [reconcile.Loop.View].
func (x *Inventory) Follow(view func(session string) *reconcile.View) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.view = view
	x.catchUp()
}

// read calls f under the lock, once the indexes are up to date.
func (x *Inventory) read(f func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.catchUp()
	f()
}

func (x *Inventory) catchUp() {
	if x.view == nil {
		return
	}
	x.pendingMu.Lock()
	events := x.pending
	x.pending = nil
	x.pendingMu.Unlock()
	for _, e := range events {
		if e.Status != nil {
			x.instances.set(e.Status, e.Removed)
			x.troubled.set(e.Status, e.Removed || !Troubled(e.Status))
		} else {
			x.sessions.set(e.Session, x.view(e.Session))
		}
	}
}

// degree is that of every tree here.
const degree = 16

// add changes a count, and keeps no zero.
func add[K comparable](counts map[K]int, key K, delta int) {
	counts[key] += delta
	if counts[key] == 0 {
		delete(counts, key)
	}
}
