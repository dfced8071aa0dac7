package mux

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/textproto"
	"runtime/debug"
	"sync"
	"time"

	"github.com/mcplace/mcplace/internal/taskgroup"
	"github.com/mcplace/mcplace/internal/workers"
)

// A Server has the upgraded connections, of which an [http.Server] no longer knows.
type Server struct {
	log     *slog.Logger
	conns   taskgroup.Group
	workers *workers.Pool // run the handlers

	draining context.Context // ends with Shutdown
	drain    context.CancelFunc
	open     context.Context // ends with Close
	close    context.CancelFunc
}

// NewServer returns a Server that logs its handlers' panics, and its clients' faults.
func NewServer(log *slog.Logger) *Server {
	s := &Server{log: log}
	s.draining, s.drain = context.WithCancel(context.Background())
	s.open, s.close = context.WithCancel(context.Background())
	s.workers = workers.New(s.open)
	return s
}

// Requested reports whether r asks for the upgrade.
func Requested(r *http.Request) bool {
	return r.Method == http.MethodGet && r.ContentLength == 0 && r.Header.Get("Upgrade") == Protocol
}

// Upgrade takes over the connection of a request that has asked for that. The requests
// on it go to handler with r's URL and the values of its context, and their own headers.
func (s *Server) Upgrade(w http.ResponseWriter, r *http.Request, handler http.Handler) error {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(r.Context()))
	closeConn := func() {
		cancel()
		_ = conn.Close()
	}
	c := &serverConn{
		log:     s.log,
		handler: handler,
		upgrade: r.Clone(ctx),
		close:   closeConn,
		in:      buffered.Reader,
		out:     frameWriter{w: bufio.NewWriter(stallWriter{conn})},
		slots:   make(chan struct{}, maxOpen),
		workers: s.workers,
		cancels: map[uint64]context.CancelFunc{},
	}
	_, _ = c.out.w.WriteString("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + Protocol + "\r\n\r\n")
	started := s.conns.TryGo(func() {
		defer closeConn()
		stopBye := context.AfterFunc(s.draining, c.sayBye)
		defer stopBye()
		stopClose := context.AfterFunc(s.open, closeConn)
		defer stopClose()
		c.readLoop()
	})
	if !started {
		closeConn()
	}
	return nil
}

// Shutdown takes no more requests, and returns once those that are open have been
// answered, or ctx has ended. A client learns which of its requests came too late.
func (s *Server) Shutdown(ctx context.Context) {
	s.conns.Close()
	s.drain()
	s.conns.Wait(ctx)
}

// Close closes all connections, which cancels their requests.
func (s *Server) Close() {
	s.conns.Close()
	s.close()
}

// A serverConn is one upgraded connection.
type serverConn struct {
	log     *slog.Logger
	handler http.Handler
	upgrade *http.Request // the model of each request; close ends its context
	close   func()
	out     frameWriter
	// slots has a value for each request that has not been answered in full, and so bounds
	// what a client that does not read can make us keep.
	slots   chan struct{}
	workers *workers.Pool

	// Only readLoop uses these. Most requests have the header of the one before.
	in         *bufio.Reader
	lastHead   []byte
	lastHeader http.Header

	// mu guards what follows. It is a leaf.
	mu      sync.Mutex
	cancels map[uint64]context.CancelFunc // of the open requests, by id
	lastID  uint64                        // of the latest request that was taken
	leaving bool                          // no more requests are taken
	saidBye bool                          // the client has been told so; the last answer closes the connection
}

// readLoop returns when the connection has ended, or cannot be used.
func (c *serverConn) readLoop() {
	if err := c.out.flush(false); err != nil {
		return
	}
	for {
		f, err := readFrame(c.in, maxRequest)
		if err == nil {
			err = c.receive(f)
		}
		if errors.Is(err, errProtocol) {
			c.log.Warn("a client's connection was closed", "error", err)
		}
		if err != nil {
			return
		}
	}
}

func (c *serverConn) receive(f frame) error {
	switch f.kind {
	case kindRequest:
		return c.start(f)
	case kindCancel:
		c.cancel(f.id)
		return nil
	default:
		return fmt.Errorf("%w: a client sent a frame of kind %d", errProtocol, f.kind)
	}
}

// start hands a request to the handler, unless it has come too late.
func (c *serverConn) start(f frame) error {
	header, err := c.header(f.head)
	if err != nil {
		return err
	}
	// A client that keeps to maxOpen waits here only until an answer that it has read is accounted for.
	select {
	case c.slots <- struct{}{}:
	case <-c.upgrade.Context().Done():
		return net.ErrClosed
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if f.id <= c.lastID {
		return fmt.Errorf("%w: request %d came after request %d", errProtocol, f.id, c.lastID)
	}
	if c.leaving {
		<-c.slots
		return nil
	}
	ctx, cancel := context.WithCancel(c.upgrade.Context())
	c.lastID = f.id
	c.cancels[f.id] = cancel

	r := c.upgrade.WithContext(ctx)
	r.Method = http.MethodPost
	r.Header = header
	r.ContentLength = int64(len(f.body))
	r.Body = io.NopCloser(bytes.NewReader(f.body))
	c.workers.Go(func() { c.serve(f.id, r) })
	return nil
}

// header parses a request's head. Requests share the result: a handler must not change its request.
func (c *serverConn) header(head []byte) (http.Header, error) {
	if c.lastHeader != nil && bytes.Equal(head, c.lastHead) {
		return c.lastHeader, nil
	}
	header, err := textproto.NewReader(bufio.NewReaderSize(bytes.NewReader(head), len(head))).ReadMIMEHeader()
	if err != nil {
		return nil, fmt.Errorf("%w: a request's header cannot be read", errProtocol) // err may quote a token
	}
	c.lastHead = bytes.Clone(head)
	c.lastHeader = http.Header(header)
	return c.lastHeader, nil
}

// serve answers one request. As in net/http, a panic fails that request alone.
func (c *serverConn) serve(id uint64, r *http.Request) {
	w := &responseWriter{conn: c, id: id, header: http.Header{}}
	returned := false
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
			c.log.Error("a handler panicked", "panic", cause, "stack", string(debug.Stack()))
		}
		w.end(returned)
		c.finish(id)
	}()
	c.handler.ServeHTTP(w, r)
	returned = true
}

func (c *serverConn) cancel(id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cancel := c.cancels[id]; cancel != nil {
		cancel()
	}
}

// finish forgets a request whose last frame has left.
func (c *serverConn) finish(id uint64) {
	c.mu.Lock()
	cancel := c.cancels[id]
	delete(c.cancels, id)
	done := c.saidBye && len(c.cancels) == 0
	c.mu.Unlock()
	cancel()
	<-c.slots
	if done {
		c.close()
	}
}

// send writes one frame. A frame that is cut short spoils all after it, so a failure closes the connection.
func (c *serverConn) send(f frame) error {
	c.out.add(f)
	err := c.out.flush(len(c.slots) > 1)
	if err != nil {
		c.close()
	}
	return err
}

// sayBye takes no more requests, and has the connection closed after the last answer.
func (c *serverConn) sayBye() {
	c.mu.Lock()
	c.leaving = true
	lastID := c.lastID
	c.mu.Unlock()

	_ = c.send(frame{kind: kindBye, id: lastID}) // a failure has closed the connection

	c.mu.Lock()
	c.saidBye = true
	done := len(c.cancels) == 0
	c.mu.Unlock()
	if done {
		c.close()
	}
}

// writeTimeout is how long a client may take to read one write.
const writeTimeout = 30 * time.Second

// A stallWriter fails a write that its client does not take.
type stallWriter struct{ conn net.Conn }

func (w stallWriter) Write(p []byte) (int, error) {
	_ = w.conn.SetWriteDeadline(time.Now().Add(writeTimeout)) // if that fails, so does the write
	return w.conn.Write(p)
}
