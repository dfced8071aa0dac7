package mux

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
)

var errClosed = errors.New("the response is closed")

// A Response is read by one goroutine.
type Response struct {
	Status      int
	Length      int64 // of the body; negative if unknown
	ContentType string

	client *Client
	id     uint64
	ctx    context.Context
	latest frame // its body is what has not been read; only the reader uses it
	// detach undoes the watch of ctx. It is nil if the first frame was the last.
	detach func() bool

	// changed wakes the reader when unread has grown, or cause is set.
	changed chan struct{}

	// mu guards what follows. It is a leaf.
	mu         sync.Mutex
	unread     []frame
	unreadSize int
	unreported int   // the bytes that the reader has taken, and that are in no kindRead yet
	cause      error // why no more frames are added; nil until then
}

// add gives the reader a frame, which is dropped if the response has been given up. It does not wait.
func (r *Response) add(f frame) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cause != nil {
		f.release()
		return nil
	}
	if f.kind == kindPart && r.unreadSize >= maxUnread {
		return fmt.Errorf("%w: response %d has overrun its window", errProtocol, r.id)
	}
	r.unread = append(r.unread, f)
	r.unreadSize += f.size()
	if f.kind == kindLast {
		r.cause = io.EOF
	}
	r.reportLocked()
	r.wakeReader()
	return nil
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
	return true
}

// giveUp ends the response and cancels its request, unless that has ended. It does not wait.
func (r *Response) giveUp(cause error) {
	if r.end(cause) {
		go r.client.tell(kindCancel, r.id)
	}
}

func (r *Response) wakeReader() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

// begin waits for the first frame.
func (r *Response) begin() error {
	f, err := r.next()
	if err != nil {
		return err
	}
	if f.kind == kindPart {
		// The request goes on, and must end with ctx even while its reader is busy elsewhere.
		r.detach = context.AfterFunc(r.ctx, func() { r.giveUp(context.Cause(r.ctx)) })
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

// reportLocked lets the server send as much again as the reader has taken, but only once the
// window is used up. The server may have gone, and a write would then make the kernel drop
// the answers that it has not delivered yet. It does not wait.
func (r *Response) reportLocked() {
	if r.cause != nil || r.unreadSize+r.unreported < maxUnread {
		return
	}
	for r.unreported >= readStep {
		r.unreported -= readStep
		go r.client.tell(kindRead, r.id)
	}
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
	r.unreported += f.size()
	r.reportLocked()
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
	if r.detach != nil {
		r.detach()
	}
	r.giveUp(errClosed)
	// The client knows of r until the server has ended it, which may be long.
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unread = nil
}
