package mux

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
)

var (
	// ErrNotTaken says that a request was not sent, since it is too large or the
	// connection is full. Send it some other way.
	ErrNotTaken = errors.New("the shared connection cannot take the request")
	// ErrTooLate says that a connection has ended before a request: no handler has got that, or ever will.
	ErrTooLate = errors.New("the connection has ended")

	errAborted = errors.New("the answer was cut off, as happens to one that is not read in time")
)

// A Header is a request's header as it is sent, so that many requests can share that work.
type Header []byte

// NewHeader encodes h.
func NewHeader(h http.Header) Header {
	var text bytes.Buffer
	_ = h.Write(&text) // a Buffer does not fail
	text.WriteString("\r\n")
	return text.Bytes()
}

// A Client is the client's end of an upgraded connection. It is safe for concurrent use.
type Client struct {
	conn net.Conn
	sent countingWriter // to conn
	out  frameWriter    // to sent
	// orderMu is held from choosing a request's id until its frame is added. It comes before the other locks.
	orderMu sync.Mutex

	// mu guards what follows. It comes before a response's.
	mu      sync.Mutex
	open    map[uint64]*Response // until their last frames, even if they were given up
	lastID  uint64
	retired bool // no more requests are sent, and the last answer closes the connection
}

// A countingWriter counts the bytes that w has taken.
type countingWriter struct {
	w     io.Writer
	count atomic.Int64
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.w.Write(p)
	w.count.Add(int64(n))
	return n, err
}

// NewClient owns conn from now on. In reads from it, and has just read the server's 101.
func NewClient(conn net.Conn, in *bufio.Reader) *Client {
	c := &Client{conn: conn, sent: countingWriter{w: conn}, open: map[uint64]*Response{}}
	c.out.w = bufio.NewWriter(&c.sent)
	go c.readLoop(in)
	return c
}

// Fits reports whether a request is small enough for [Client.Post].
func Fits(header Header, body []byte) bool {
	return len(header) <= maxRequest && len(body) <= maxRequest
}

// Post sends a request once, and returns when its response has begun. That ends with
// ctx, and must be closed. After any error but [ErrNotTaken] and [ErrTooLate] the
// request may have been served.
func (c *Client) Post(ctx context.Context, header Header, body []byte) (*Response, error) {
	if !Fits(header, body) {
		return nil, ErrNotTaken
	}
	r := &Response{client: c, ctx: ctx, changed: make(chan struct{}, 1)}
	var end int64 // of its frame
	c.orderMu.Lock()
	others, err := c.add(r)
	if err == nil {
		end = c.out.add(frame{kind: kindRequest, id: r.id, head: header, body: body})
	}
	c.orderMu.Unlock()
	if err != nil {
		return nil, err
	}
	// A connection that cannot be written ends for readLoop too, which may yet have answers to read.
	if err := c.out.flush(others > 0); err != nil && c.sent.count.Load() < end {
		c.Retire()
		return nil, fmt.Errorf("%w: %w", ErrTooLate, err)
	}
	if err := r.begin(); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

// add gives r an id, if it may be sent. It returns how many others are open.
func (c *Client) add(r *Response) (others int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	others = len(c.open)
	if c.retired {
		return others, ErrTooLate
	}
	if others == maxOpen {
		return others, ErrNotTaken
	}
	c.lastID++
	r.id = c.lastID
	c.open[r.id] = r
	return others, nil
}

// tell sends a frame about a request that has no more than its kind. The server ignores one for a request that has ended.
func (c *Client) tell(k kind, id uint64) {
	c.out.add(frame{kind: k, id: id})
	_ = c.out.flush(false) // readLoop finds a broken connection
}

// Retire takes no more requests, and closes the connection once those that are open have ended.
func (c *Client) Retire() {
	c.mu.Lock()
	c.retired = true
	c.mu.Unlock()
	c.closeIfDone()
}

// Retired reports whether no request will be taken any more.
func (c *Client) Retired() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.retired
}

func (c *Client) closeIfDone() {
	c.mu.Lock()
	done := c.retired && len(c.open) == 0
	c.mu.Unlock()
	if done {
		_ = c.conn.Close()
	}
}

// readLoop hands each frame to its response, until the connection ends.
func (c *Client) readLoop(in *bufio.Reader) {
	for {
		f, err := readFrame(in, maxPart)
		if err == nil {
			err = c.receive(f)
		}
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF // for any response that is open
		}
		if err != nil {
			c.failAfter(0, err) // which closes the connection
			return
		}
	}
}

// receive waits for no reader.
func (c *Client) receive(f frame) error {
	if f.kind == kindBye {
		c.failAfter(f.id, ErrTooLate)
		return nil
	}
	ends := f.kind == kindLast || f.kind == kindAbort
	c.mu.Lock()
	r := c.open[f.id]
	if ends {
		delete(c.open, f.id)
	}
	c.mu.Unlock()
	if r == nil || !ends && f.kind != kindPart {
		return fmt.Errorf("%w: a server sent a frame of kind %d for request %d", errProtocol, f.kind, f.id)
	}
	if f.kind == kindAbort {
		r.end(errAborted)
	} else if err := r.add(f); err != nil {
		return err
	}
	c.closeIfDone()
	return nil
}

// failAfter retires the connection, and fails the open requests with a greater id.
func (c *Client) failAfter(id uint64, err error) {
	c.mu.Lock()
	c.retired = true
	for _, r := range c.open {
		if r.id > id {
			delete(c.open, r.id)
			r.end(err)
		}
	}
	c.mu.Unlock()
	c.closeIfDone()
}
