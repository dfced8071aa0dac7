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

	"golang.org/x/sync/semaphore"

	"github.com/mcplace/mcplace/internal/taskgroup"
	"github.com/mcplace/mcplace/internal/workers"
)

const (
	// maxConns bounds one holder's connections, and so what it can make us keep.
	// A client needs one, and another while the calls on that end.
	maxConns = 4
	// idleTimeout is how long a connection is kept that has no request open.
	idleTimeout = 10 * time.Minute
	// lingerTimeout is how long a client has to close a connection on which all has been said.
	lingerTimeout = 500 * time.Millisecond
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

	mu   sync.Mutex     // guards held; a leaf
	held map[string]int // how many connections each holder has
}

// NewServer returns a Server that logs its handlers' panics, and its clients' faults.
func NewServer(log *slog.Logger) *Server {
	s := &Server{log: log, held: map[string]int{}}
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
// Holder names who has asked. If that has its share of connections, or this one cannot
// be taken over, Upgrade reports false, and r is still to be answered.
func (s *Server) Upgrade(w http.ResponseWriter, r *http.Request, holder string, handler http.Handler) bool {
	if !s.admit(holder) {
		return false
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		s.leave(holder)
		return false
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
		conn:    conn,
		in:      buffered.Reader,
		backlog: newBacklog(conn, closeConn),
		room:    semaphore.NewWeighted(commonRoom),
		slots:   make(chan struct{}, maxOpen),
		workers: s.workers,
		open:    map[uint64]*responseWriter{},
	}
	c.out.w = bufio.NewWriter(c.backlog)
	_, _ = c.out.w.WriteString("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: " + Protocol + "\r\n\r\n")
	c.idle = time.AfterFunc(idleTimeout, c.leaveWhenIdle)
	end := func() {
		closeConn()
		c.mu.Lock()
		c.idle.Stop()
		c.mu.Unlock()
		s.leave(holder)
	}
	started := s.conns.TryGo(func() {
		defer end()
		stopBye := context.AfterFunc(s.draining, c.sayBye)
		defer stopBye()
		stopClose := context.AfterFunc(s.open, closeConn)
		defer stopClose()
		c.readLoop()
	})
	if !started {
		end()
	}
	return true
}

// admit counts one more connection of a holder's, unless it has maxConns.
func (s *Server) admit(holder string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.held[holder] == maxConns {
		return false
	}
	s.held[holder]++
	return true
}

// leave undoes admit.
func (s *Server) leave(holder string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held[holder]--
	if s.held[holder] == 0 {
		delete(s.held, holder)
	}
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
	upgrade *http.Request // the model of each request; its context ends when conn is closed
	conn    net.Conn
	out     frameWriter         // to backlog
	backlog *backlog            // to conn
	room    *semaphore.Weighted // what all responses may borrow in the backlog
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
	open    map[uint64]*responseWriter // by id, until their last frames have left
	idle    *time.Timer                // runs leaveWhenIdle; it is not started again once conn is closed
	lastID  uint64                     // of the latest request that was taken
	leaving bool                       // no more requests are taken
	saidBye bool                       // the client has been told so; the last answer closes the connection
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
		if w := c.response(f.id); w != nil {
			w.cancel()
		}
		return nil
	case kindRead:
		if w := c.response(f.id); w != nil {
			w.noteRead()
		}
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
	w := &responseWriter{conn: c, id: f.id, ctx: ctx, cancel: cancel, header: http.Header{}}
	c.lastID = f.id
	c.open[f.id] = w

	r := c.upgrade.WithContext(ctx)
	r.Method = http.MethodPost
	r.Header = header
	r.ContentLength = int64(len(f.body))
	r.Body = io.NopCloser(bytes.NewReader(f.body))
	c.workers.Go(func() { c.serve(w, r) })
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
func (c *serverConn) serve(w *responseWriter, r *http.Request) {
	returned := false
	defer func() {
		if cause := recover(); cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so
			c.log.Error("a handler panicked", "panic", cause, "stack", string(debug.Stack()))
		}
		w.end(returned)
		c.backlog.afterWrites(func() { c.finish(w) })
	}()
	c.handler.ServeHTTP(w, r)
	returned = true
}

// response returns that of an open request, or nil.
func (c *serverConn) response(id uint64) *responseWriter {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.open[id]
}

// finish forgets a request whose last frame has left.
func (c *serverConn) finish(w *responseWriter) {
	c.mu.Lock()
	delete(c.open, w.id)
	if len(c.open) == 0 && c.upgrade.Context().Err() == nil {
		c.idle.Reset(idleTimeout)
	}
	c.mu.Unlock()
	w.cancel()
	<-c.slots
	c.closeIfDone()
}

// send gives one frame to the backlog. A failure has closed the connection.
func (c *serverConn) send(f frame) error {
	c.out.add(f)
	return c.out.flush(len(c.slots) > 1)
}

// sayBye takes no more requests, and has the connection closed after the last answer.
func (c *serverConn) sayBye() {
	c.mu.Lock()
	c.leaving = true
	lastID := c.lastID
	c.mu.Unlock()

	_ = c.send(frame{kind: kindBye, id: lastID}) // a failure has closed the connection
	c.backlog.afterWrites(func() {
		c.mu.Lock()
		c.saidBye = true
		c.mu.Unlock()
		c.closeIfDone()
	})
}

// closeIfDone ends readLoop if there is nothing more to send. The client is left time to close
// first: if it writes to a closed socket, the kernel drops what that has not delivered yet.
func (c *serverConn) closeIfDone() {
	c.mu.Lock()
	done := c.saidBye && len(c.open) == 0
	c.mu.Unlock()
	if done {
		_ = c.conn.SetReadDeadline(time.Now().Add(lingerTimeout)) // if that fails, so does the read
	}
}

// leaveWhenIdle says bye, unless a request is open. The last of those to finish starts the timer again.
func (c *serverConn) leaveWhenIdle() {
	c.mu.Lock()
	idle := len(c.open) == 0
	c.mu.Unlock()
	if idle {
		c.sayBye()
	}
}
