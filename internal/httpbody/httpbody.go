// Package httpbody reads a request's body within a budget, and gives up on one
// that stalls, trickles, or whose sender has lost the right to send it. It also
// gives up on a client that does not take an answer's body.
package httpbody

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/mcplace/mcplace/internal/budget"
	"github.com/mcplace/mcplace/internal/lazytimer"
	"github.com/mcplace/mcplace/internal/mcp/wire"
)

const (
	// stallTimeout is how long a body may bring nothing.
	stallTimeout = 30 * time.Second
	// minRate is the bytes that earn a body one more second, so that a trickle ends too.
	minRate = 64 << 10
	// checkInterval is how often an unfinished body is looked at. Most are done before the first look.
	checkInterval = time.Second
	// maxDiscard is the most that is read of a body that is too long.
	maxDiscard = 64 << 20
)

// ErrTooSlow says that a body has missed its deadline.
var ErrTooSlow = errors.New("the request's body stalled for 30 s, or came at less than 64 KiB a second: send it again")

// A Body is a request's body under a deadline. One goroutine reads it.
type Body struct {
	w       http.ResponseWriter
	request *http.Request
	allowed func() error

	// mu guards what follows. It is a leaf.
	mu       sync.Mutex
	timer    lazytimer.Timer // runs check
	deadline time.Time
	// cancelWait is set while it waits for room, and the deadline does not count.
	cancelWait context.CancelCauseFunc
	closed     bool  // w must no longer be used
	err        error // why it was given up
}

// Open starts the deadline, in timers unless that is nil. Allowed, unless nil, is
// asked every second whether to go on. Close the Body before the handler returns.
func Open(w http.ResponseWriter, r *http.Request, timers *lazytimer.Group, allowed func() error) *Body {
	b := &Body{w: w, request: r, allowed: allowed, deadline: time.Now().Add(stallTimeout)}
	timers.Start(&b.timer, checkInterval, b.check)
	return b
}

// check gives the body up if that is due.
func (b *Body) check() {
	var err error
	if b.allowed != nil {
		err = b.allowed()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.closed {
		return
	}
	if err == nil && b.cancelWait == nil && !time.Now().Before(b.deadline) {
		err = ErrTooSlow
	}
	if err == nil {
		b.timer.Reset(checkInterval)
		return
	}
	b.err = err
	if b.cancelWait != nil {
		b.cancelWait(err)
	}
	// This ends the read that is under way, and keeps the server from waiting for the rest.
	_ = http.NewResponseController(b.w).SetReadDeadline(time.Now())
}

func (b *Body) Read(p []byte) (int, error) {
	n, err := b.request.Body.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err != nil {
		return 0, b.err
	}
	if err != nil {
		b.closeLocked() // the handler may go on for long
		return n, err
	}
	earned := b.deadline.Add(time.Duration(n) * time.Second / minRate)
	b.deadline = time.Now().Add(min(time.Until(earned), stallTimeout))
	return n, nil
}

// Close ends the deadline.
func (b *Body) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closeLocked()
	if b.err != nil {
		b.w.Header().Set("Connection", "close") // it can no longer be read
	}
	return nil
}

func (b *Body) closeLocked() {
	b.closed = true
	b.timer.Stop()
}

// Message reads the body as one message of at most limit bytes. Before it reads
// a large one, it waits until reserve has made room for that. A body of unknown
// length needs room for limit bytes. After an error the request must be refused at once.
func (b *Body) Message(limit int, reserve func(ctx context.Context, size int) error) ([]byte, error) {
	data, err := b.readMessage(limit, reserve)
	if err == nil {
		return data, nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.err == nil { // otherwise check has set an earlier deadline
		limitUnread(b.w)
	}
	return data, err
}

func (b *Body) readMessage(limit int, reserve func(ctx context.Context, size int) error) ([]byte, error) {
	length := b.request.ContentLength
	if length > int64(limit) || 0 <= length && length <= budget.Small {
		return wire.ReadBody(b, length, limit)
	}
	if length > 0 {
		if err := b.wait(reserve, int(length)); err != nil {
			b.discard(limit)
			return nil, err
		}
		return wire.ReadAnswer(b, length, limit)
	}
	head, err := io.ReadAll(io.LimitReader(b, budget.Small+1))
	if err != nil {
		return nil, err
	}
	if len(head) > budget.Small {
		if err := b.wait(reserve, limit); err != nil {
			b.discard(limit)
			return nil, err
		}
	}
	return wire.ReadBody(io.MultiReader(bytes.NewReader(head), b), length, limit)
}

// wait calls reserve, and starts the deadline anew after that.
func (b *Body) wait(reserve func(context.Context, int) error, size int) error {
	ctx, cancel := context.WithCancelCause(b.request.Context())
	defer cancel(nil)
	b.mu.Lock()
	b.cancelWait = cancel
	if b.err != nil {
		cancel(b.err)
	}
	b.mu.Unlock()

	err := reserve(ctx, size)

	b.mu.Lock()
	defer b.mu.Unlock()
	b.cancelWait = nil
	b.deadline = time.Now().Add(stallTimeout)
	return err
}

// discard reads a refused body to its end, since many clients hear no refusal
// before they have sent all. One that has been given up ends at once.
func (b *Body) discard(limit int) { _, _ = io.CopyN(io.Discard, b, int64(limit)) }

// Discard reads the rest of a body that is too long, so that its client hears that. It does
// not begin on one that is said to be so long that it would give up before the end.
func (b *Body) Discard() {
	if b.request.ContentLength <= maxDiscard {
		b.discard(maxDiscard)
	}
}
