package mux

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mcplace/mcplace/internal/notify"
)

const (
	// maxPending is how much of a response is gathered before a part of it leaves.
	maxPending = 4 << 10

	// These bound what waits in a connection's backlog. Each response has room of its own, so
	// that a small one never waits for another. Beyond that it may borrow from the connection's.
	ownRoom     = 32 << 10
	maxBorrowed = 2 * (prefixSize + maxPart)
	commonRoom  = 4 << 20
)

// A responseWriter is the [http.ResponseWriter] of one request.
type responseWriter struct {
	conn   *serverConn
	id     uint64
	ctx    context.Context    // the request's
	cancel context.CancelFunc // ends ctx
	header http.Header

	// unread is the bytes of its frames that the client has not reported as read. The
	// connection's readLoop lowers it, and then fires wasRead.
	unread  atomic.Int64
	wasRead notify.Broadcast

	status   int // 0 until it is set
	sentHead bool
	pending  []byte    // what has been written, and has not left
	deadline time.Time // for writes; zero for none
	err      error     // of a write; the response is broken from then on

	// What it has in the backlog. They are nil until the first part, which most responses never have.
	own, borrowed *semaphore.Weighted
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) { w.status = cmp.Or(w.status, status) }

func (w *responseWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if len(w.pending)+len(p) <= maxPending {
		w.pending = append(w.pending, p...)
		return len(p), w.err
	}
	if len(w.pending) > 0 {
		if err := w.FlushError(); err != nil {
			return 0, err
		}
	}
	written := 0
	for part := range slices.Chunk(p, maxPart) {
		if err := w.sendPart(part); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

// FlushError is for [http.ResponseController].
func (w *responseWriter) FlushError() error {
	err := w.sendPart(w.pending)
	w.pending = w.pending[:0]
	return err
}

// SetWriteDeadline is for [http.ResponseController]. The deadline ends a wait
// for the reader or for room in the backlog, and fails this response alone.
func (w *responseWriter) SetWriteDeadline(t time.Time) error {
	w.deadline = t
	return nil
}

func (w *responseWriter) sendPart(body []byte) error {
	if w.err != nil {
		return w.err
	}
	release, err := w.reserve(int64(prefixSize + len(body)))
	if err == nil {
		err = w.send(kindPart, body)
		w.conn.backlog.afterWrites(release)
	}
	w.err = err
	return err
}

// reserve waits for room in the window and in the backlog, and returns what gives the latter back.
func (w *responseWriter) reserve(size int64) (release func(), err error) {
	if err := w.awaitWindow(); err != nil {
		return nil, err
	}
	if w.own == nil {
		w.own = semaphore.NewWeighted(ownRoom)
		w.borrowed = semaphore.NewWeighted(maxBorrowed)
	}
	if w.own.TryAcquire(size) {
		return func() { w.own.Release(size) }, nil
	}
	ctx, cancel := w.untilDeadline()
	defer cancel()
	if err := w.borrowed.Acquire(ctx, size); err != nil {
		return nil, context.Cause(ctx)
	}
	if err := w.conn.room.Acquire(ctx, size); err != nil {
		w.borrowed.Release(size)
		return nil, context.Cause(ctx)
	}
	return func() {
		w.conn.room.Release(size)
		w.borrowed.Release(size)
	}, nil
}

// awaitWindow waits until less than maxUnread is unread.
func (w *responseWriter) awaitWindow() error {
	if w.unread.Load() < maxUnread {
		return nil
	}
	ctx, cancel := w.untilDeadline()
	defer cancel()
	for {
		wasRead := w.wasRead.Next()
		if w.unread.Load() < maxUnread {
			return nil
		}
		select {
		case <-wasRead:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// noteRead takes a kindRead.
func (w *responseWriter) noteRead() {
	w.unread.Add(-readStep)
	w.wasRead.Fire()
}

// untilDeadline returns the context of a write's wait.
func (w *responseWriter) untilDeadline() (context.Context, context.CancelFunc) {
	if w.deadline.IsZero() {
		return w.ctx, func() {}
	}
	return context.WithDeadlineCause(w.ctx, w.deadline, os.ErrDeadlineExceeded)
}

// end sends the last frame, which is small and needs no room. Whole says that the handler has returned.
func (w *responseWriter) end(whole bool) {
	// A failure has closed the connection, which ends the request too.
	if whole && w.err == nil {
		_ = w.send(kindLast, w.pending)
	} else {
		_ = w.conn.send(frame{kind: kindAbort, id: w.id})
	}
}

func (w *responseWriter) send(k kind, body []byte) error {
	f := frame{kind: k, id: w.id, body: body}
	if !w.sentHead {
		w.WriteHeader(http.StatusOK)
		head := responseHead{status: w.status, length: -1, contentType: w.header.Get("Content-Type")}
		if length, err := strconv.ParseInt(w.header.Get("Content-Length"), 10, 64); err == nil {
			head.length = length
		}
		f.head = head.appendTo(make([]byte, 0, 32))
		w.sentHead = true
	}
	w.unread.Add(int64(f.size()))
	return w.conn.send(f)
}
