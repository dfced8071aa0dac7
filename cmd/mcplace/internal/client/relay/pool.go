package relay

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/mcplace/mcplace/internal/mcp/wire"
)

const (
	maxIdle     = 32
	dialTimeout = 10 * time.Second
)

// A notSentError is the failure of a request that certainly reached no server.
type notSentError struct{ error }

func (e notSentError) Unwrap() error { return e.error }

func isNotSent(err error) bool { return errors.As(err, new(notSentError)) }

// A target is where requests go.
type target struct {
	*url.URL
	unchanged func(context.Context) bool // see Endpoint
}

// A pool is an HTTP/1.1 client. It stands in for [http.Transport] for two reasons.
//
// It asks the kernel whether an idle connection has died before it writes to it,
// so that a restart between two calls leaves no doubt about the second. A Transport
// learns of that in a goroutine of its own, which a request can overtake: the call
// then fails like one that may have acted, and must not be repeated.
// TestNothingIsWrittenToAConnectionThatDiedWhileIdle holds the pool to this.
//
// It also does all its work on the caller's goroutine. In BenchmarkRoundTrip a
// call takes about 0.6 of a Transport's CPU time, and under half its allocations.
type pool struct {
	mu     sync.Mutex // guards the fields below; a leaf
	idle   []*conn    // the most recently used is last
	closed bool       // no connection is kept from here on
}

// A conn carries one request at a time. It belongs to the pool or to one response.
type conn struct {
	net.Conn
	origin string          // SCHEME://HOST
	socket syscall.RawConn // the TCP socket, below any TLS
	r      *bufio.Reader
	w      *bufio.Writer
}

// A response must be closed. It ends with the context of its request.
type response struct {
	io.Reader // its body
	close     func()

	status      int
	contentType string
	session     string // the id of the legacy session that it begins, or ""
	length      int64  // of the body; negative if unknown
}

// A pooledBody is the body of a response that has a conn to itself.
type pooledBody struct {
	body io.Reader
	pool *pool
	conn *conn
	// detach keeps the request's context from closing conn. It reports false if it is too late.
	detach    func() bool
	keepAlive bool // the request was written whole, and the server leaves the connection open
	atEnd     bool // the body is empty, or has been read to its end
}

func (r *pooledBody) Read(p []byte) (int, error) {
	n, err := r.body.Read(p)
	r.atEnd = r.atEnd || errors.Is(err, io.EOF)
	return n, err
}

// close gives the connection back to the pool if it is fit for another request.
func (r *pooledBody) close() {
	stillOpen := r.detach()
	if stillOpen && r.atEnd && r.keepAlive {
		r.pool.put(r.conn)
		return
	}
	_ = r.conn.Close()
}

// do sends a request once, and never again. The error is a [notSentError] if no server can have read it whole.
func (p *pool) do(ctx context.Context, method string, to target, header http.Header, body []byte) (*response, error) {
	c, err := p.get(ctx, to)
	if err != nil {
		return nil, notSentError{err}
	}
	detach := context.AfterFunc(ctx, func() { _ = c.Close() })
	writeErr := c.writeRequest(method, to, header, body)
	// A server may refuse a request before it has read it all, so there may be an answer despite writeErr.
	resp, err := http.ReadResponse(c.r, nil) //nolint:bodyclose // pooledBody.close closes the connection, or it was read to the end
	if err != nil {
		detach()
		_ = c.Close()
		if writeErr != nil {
			return nil, notSentError{writeErr}
		}
		return nil, err
	}
	pooled := &pooledBody{
		body:      resp.Body,
		pool:      p,
		conn:      c,
		detach:    detach,
		keepAlive: writeErr == nil && !resp.Close,
		atEnd:     resp.ContentLength == 0,
	}
	return &response{
		Reader:      pooled,
		close:       pooled.close,
		status:      resp.StatusCode,
		contentType: resp.Header.Get("Content-Type"),
		session:     resp.Header.Get(wire.HeaderSession),
		length:      resp.ContentLength,
	}, nil
}

func (c *conn) writeRequest(method string, to target, header http.Header, body []byte) error {
	// A bufio.Writer keeps its first error, and Flush returns it.
	_, _ = c.w.WriteString(method + " " + to.RequestURI() + " HTTP/1.1\r\n" +
		"Host: " + to.Host + "\r\n" +
		"Content-Length: " + strconv.Itoa(len(body)) + "\r\n")
	_ = header.Write(c.w)
	_, _ = c.w.WriteString("\r\n")
	_, _ = c.w.Write(body)
	return c.w.Flush()
}

// get returns an idle connection to the target that is alive, or else a new one.
func (p *pool) get(ctx context.Context, to target) (*conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	origin := to.Scheme + "://" + to.Host
	for {
		c := p.take()
		if c == nil {
			return dial(ctx, to, origin)
		}
		if c.origin == origin && c.alive() {
			return c, nil
		}
		_ = c.Close()
	}
}

func dial(ctx context.Context, to target, origin string) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	port := cmp.Or(to.Port(), to.Scheme) // "http" and "https" are names of ports
	tcp, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(to.Hostname(), port))
	if err != nil {
		return nil, err
	}
	fail := func(err error) (*conn, error) { return nil, errors.Join(err, tcp.Close()) }

	c := &conn{Conn: tcp, origin: origin}
	c.socket, err = tcp.(*net.TCPConn).SyscallConn()
	if err != nil {
		return fail(err)
	}
	if to.Scheme == "https" {
		secure := tls.Client(tcp, &tls.Config{ServerName: to.Hostname()})
		if err := secure.HandshakeContext(ctx); err != nil {
			return fail(err)
		}
		c.Conn = secure
	}
	if to.unchanged != nil && !to.unchanged(ctx) {
		return fail(errors.New("the sidecar has restarted"))
	}
	c.r = bufio.NewReader(c.Conn)
	c.w = bufio.NewWriter(c.Conn)
	return c, nil
}

// alive reports whether the peer has neither closed the connection nor written to it.
func (c *conn) alive() (alive bool) {
	_ = c.socket.Read(func(fd uintptr) bool {
		var b [1]byte
		_, err := syscall.Read(int(fd), b[:])
		alive = errors.Is(err, syscall.EAGAIN)
		return true // do not wait for it to become readable
	})
	return alive
}

// take removes an idle connection from the pool, and returns nil if there is none.
func (p *pool) take() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	last := len(p.idle) - 1
	c := p.idle[last]
	p.idle = p.idle[:last]
	return c
}

// put keeps c for another request, or closes it if there is no room.
func (p *pool) put(c *conn) {
	p.mu.Lock()
	keep := !p.closed && len(p.idle) < maxIdle
	if keep {
		p.idle = append(p.idle, c)
	}
	p.mu.Unlock()
	if !keep {
		_ = c.Close()
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle {
		_ = c.Close()
	}
	p.idle = nil
	p.closed = true
}
