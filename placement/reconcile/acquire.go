package reconcile

import (
	"context"
	"errors"

	"github.com/mcplace/mcplace/placement"
)

// A Use is one call's hold on a run: until Release, an edit or an operator's
// stop lets the run drain.
type Use[C Conn] struct {
	Conn     C
	Instance placement.Instance
	// Release ends the hold. A second call does nothing.
	Release func()
}

// Acquire returns the run that takes a slot's calls. It starts one if need be
// and waits for it; if waiting cannot help it fails at once, with an
// [*UnavailableError] or [ErrNoInstance]. Ending ctx ends the wait, never the start.
func (l *Loop[C]) Acquire(ctx context.Context, slot placement.Slot) (Use[C], error) {
	return l.acquire(ctx, slot, false)
}

// AcquireBackground is [Loop.Acquire] for work that is no call, such as reading a
// server's lists. It does not move the start ahead of others that queue. If the slot's
// last lease ends during the wait, the start goes on, and the run lasts until Release.
func (l *Loop[C]) AcquireBackground(ctx context.Context, slot placement.Slot) (Use[C], error) {
	return l.acquire(ctx, slot, true)
}

// acquire waits as a call does, or as [Loop.AcquireBackground] does if late is set.
func (l *Loop[C]) acquire(ctx context.Context, key placement.Slot, late bool) (Use[C], error) {
	if !late && !l.called.Load() { // every call comes here, and a load does not contend
		l.called.Store(true)
	}
	use, err := l.hold(ctx, key, late)
	if refused, ok := errors.AsType[*UnavailableError](err); ok && refused.Status.Instance.Connect.Kind() == "unplaced" {
		err = l.probes.withCause(err, refused.Status.Instance.RunsOn)
	}
	return use, err
}

func (l *Loop[C]) hold(ctx context.Context, key placement.Slot, late bool) (Use[C], error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sl := l.state.slots[key]
	if sl == nil || sl.want == nil {
		return Use[C]{}, ErrNoInstance
	}
	if sl.serving() == nil {
		l.apply(waiting{slot: sl, delta: 1, late: late})
		defer l.apply(waiting{slot: sl, delta: -1, late: late})
		if err := l.awaitRun(ctx, sl, late); err != nil {
			return Use[C]{}, err
		}
	}
	u := sl.serving()
	h := &hold[C]{loop: l, id: u.in.ID, run: u.run}
	h.count(1)
	return Use[C]{Conn: l.runs[u.run].conn, Instance: u.in, Release: h.release}, nil
}

// A hold is the loop's side of a [Use]. The loop's lock guards it.
type hold[C Conn] struct {
	loop     *Loop[C]
	id       placement.ID
	run      runID
	released bool
}

func (h *hold[C]) release() {
	h.loop.mu.Lock()
	defer h.loop.mu.Unlock()
	if !h.released {
		h.released = true
		h.count(-1)
	}
}

// count needs the lock.
func (h *hold[C]) count(delta int) {
	r := h.loop.runs[h.run]
	if r == nil {
		return // it has ended, and all holds with it
	}
	r.calls.Add(int64(delta))
	h.loop.views.calls.Add(int64(delta))
	h.loop.apply(calling{id: h.id, run: h.run, delta: delta})
}

// awaitRun waits until a slot has a run that serves. It needs the lock.
func (l *Loop[C]) awaitRun(ctx context.Context, sl *slot, late bool) error {
	for {
		lingers := late && sl.lingering()
		if sl.serving() != nil && (sl.want != nil || lingers) {
			return nil
		}
		if err := l.state.refusal(sl); err != nil && !lingers {
			return err
		}
		if err := l.awaitSlot(ctx, sl.key); err != nil {
			return err
		}
	}
}
