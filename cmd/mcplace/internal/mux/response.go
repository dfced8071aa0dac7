package mux

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

const (
	// maxUnread is how many bytes of a response are kept for its reader, as a socket of its own would.
	maxUnread = 8 << 20
	// unreadTimeout is how long the reader of so full a response may rest. The other responses
	// wait for it, so this is less than the time that the sidecar gives their writes.
	unreadTimeout = 25 * time.Second
)

var (
	errUnread = errors.New("the client has not read its messages for " + unreadTimeout.String())
	errClosed = errors.New("the response is closed")
)

// A Response is read by one goroutine.
type Response struct {
	Status      int
	Length      int64 // of the body; negative if unknown
	ContentType string

	client *Client
	id     uint64
	ctx    context.Context
	latest frame // its body is what has not been read; only the reader uses it

	// changed wakes the reader when unread has grown, or cause is set.
	changed chan struct{}

	// mu guards what follows. It is a leaf.
	mu         sync.Mutex
	unread     []frame
	unreadSize int
	restsSince time.Time     // when the reader last took a frame, or had none to take
	taken      chan struct{} // if not nil, it is closed when the reader takes a frame or leaves
	cause      error         // why no more frames are added; nil until then
}

// add gives the reader a frame, which is dropped if the response has been given up.
// It waits only while the response is full.
func (r *Response) add(f frame) {
	for {
		taken, deadline := r.tryAdd(f)
		if taken == nil {
			return
		}
		select {
		case <-taken:
		case <-time.After(time.Until(deadline)):
			r.giveUp(errUnread)
		}
	}
}

// tryAdd returns nil if it is done with f, and otherwise what to wait for, and until when.
func (r *Response) tryAdd(f frame) (taken <-chan struct{}, deadline time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.cause != nil:
		f.release()
		return nil, time.Time{}
	case r.unreadSize >= maxUnread:
		r.taken = make(chan struct{})
		return r.taken, r.restsSince.Add(unreadTimeout)
	case len(r.unread) == 0:
		r.restsSince = time.Now()
	}
	r.unread = append(r.unread, f)
	r.unreadSize += f.size()
	if f.kind == kindLast {
		r.cause = io.EOF
	}
	r.wakeReader()
	return nil, time.Time{}
}

// end says why no more frames come, and reports whether it is the first to.
func (r *Response) end(cause error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cause != nil {
		return false
	}
	r.cause = cause
	r.wakeReader()
	r.wakeAdderLocked()
	return true
}

// giveUp ends the response and cancels its request, unless that has ended. It does not wait.
func (r *Response) giveUp(cause error) {
	if r.end(cause) {
		go r.client.cancel(r.id)
	}
}

func (r *Response) wakeReader() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *Response) wakeAdderLocked() {
	if r.taken != nil {
		close(r.taken)
		r.taken = nil
	}
}

// begin waits for the first frame.
func (r *Response) begin() error {
	f, err := r.next()
	if err != nil {
		return err
	}
	head, err := parseResponseHead(f.head)
	r.Status = head.status
	r.Length = head.length
	r.ContentType = head.contentType
	r.latest = f
	return err
}

// next waits for a frame.
func (r *Response) next() (frame, error) {
	for r.ctx.Err() == nil {
		f, ok, cause := r.take()
		if ok {
			return f, nil
		}
		if cause != nil {
			return frame{}, cause
		}
		select {
		case <-r.changed:
		case <-r.ctx.Done():
		}
	}
	return frame{}, context.Cause(r.ctx)
}

// take removes the first unread frame. If there is none, cause says whether one may come.
func (r *Response) take() (f frame, ok bool, cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.unread) == 0 {
		return frame{}, false, r.cause
	}
	f = r.unread[0]
	r.unread[0] = frame{}
	r.unread = r.unread[1:]
	r.unreadSize -= f.size()
	if len(r.unread) > 0 {
		r.restsSince = time.Now()
	}
	r.wakeAdderLocked()
	return f, true, nil
}

func (r *Response) Read(p []byte) (int, error) {
	for len(r.latest.body) == 0 {
		f, err := r.next()
		if err != nil {
			return 0, err
		}
		r.latest = f
	}
	n := copy(p, r.latest.body)
	r.latest.body = r.latest.body[n:]
	if len(r.latest.body) == 0 {
		r.latest.release() // once, since the loop above replaces the frame
	}
	return n, nil
}

// Close cancels the request, unless it has ended. It does not wait.
func (r *Response) Close() {
	r.giveUp(errClosed)
	// The client knows of r until the server has ended it, which may be long.
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unread = nil
}
