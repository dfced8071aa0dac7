package mux

import (
	"context"
)

// A Response is read by one goroutine. While that does not read, the other
// responses of the connection may have to wait.
type Response struct {
	Status      int
	Length      int64 // of the body; negative if unknown
	ContentType string

	client *Client
	id     uint64
	ctx    context.Context
	frames chan frame
	cause  error // why frames is closed; it is set before that

	latest frame // its body is what has not been read
	ended  bool  // no more frames will come
}

// end says why no more frames come.
func (r *Response) end(cause error) {
	r.cause = cause
	close(r.frames)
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

func (r *Response) next() (frame, error) {
	select {
	case f, ok := <-r.frames:
		r.ended = !ok || f.kind == kindLast
		if !ok {
			return frame{}, r.cause
		}
		return f, nil
	case <-r.ctx.Done():
		return frame{}, context.Cause(r.ctx)
	}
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
	if r.ended {
		return
	}
	r.ended = true
	go func() {
		r.client.out.add(frame{kind: kindCancel, id: r.id})
		_ = r.client.out.flush(false) // readLoop finds a broken connection
	}()
	go func() {
		for range r.frames { //nolint:revive // what is still on its way must not hold up the others
		}
	}()
}
