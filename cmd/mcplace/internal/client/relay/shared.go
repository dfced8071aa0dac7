package relay

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/mux"
)

// A sharedConn is the one connection that a link's small calls share, if the endpoint
// offers that. A call that it does not take gets a connection of its own from the pool.
type sharedConn struct {
	current atomic.Pointer[upgraded] // nil before the first call

	// upgradeMu is held during an upgrade, and guards refused. Nobody waits for it.
	upgradeMu sync.Mutex
	refused   bool // the endpoint is not asked again
}

// An upgraded is a connection that speaks [mux.Protocol].
type upgraded struct {
	*mux.Client
	socket syscall.RawConn
	// unlink keeps the link from holding on to a connection that has ended.
	unlink func() bool
}

// postShared is [pool.do] for a call on the link's shared connection. It may fail with [mux.ErrNotTaken].
func (r *relay) postShared(ctx context.Context, l *link, header mux.Header, body []byte) (*response, error) {
	if !mux.Fits(header, body) {
		return nil, mux.ErrNotTaken
	}
	c, err := r.sharedConn(ctx, l)
	if err != nil {
		return nil, err
	}
	resp, err := c.Post(ctx, header, body)
	if errors.Is(err, mux.ErrTooLate) {
		return nil, notSentError{err}
	}
	if err != nil {
		return nil, err
	}
	return &response{Reader: resp, status: resp.Status, contentType: resp.ContentType, length: resp.Length, close: resp.Close}, nil
}

// sharedConn returns the link's shared connection if that is alive, or else makes one.
func (r *relay) sharedConn(ctx context.Context, l *link) (*upgraded, error) {
	if err := ctx.Err(); err != nil {
		return nil, notSentError{err}
	}
	old := l.shared.current.Load()
	if old != nil && !old.Retired() && !old.peerClosed() {
		return old, nil
	}
	if !l.shared.upgradeMu.TryLock() {
		return nil, mux.ErrNotTaken
	}
	defer l.shared.upgradeMu.Unlock()
	if l.shared.refused || l.ctx.Err() != nil || l.shared.current.Load() != old {
		return nil, mux.ErrNotTaken
	}
	c, err := r.conns.get(ctx, l.target)
	if err != nil {
		return nil, notSentError{err}
	}
	if !c.upgrade(ctx, l.target, l.baseHeader) {
		_ = c.Close()
		l.shared.refused = ctx.Err() == nil
		return nil, mux.ErrNotTaken
	}
	next := &upgraded{Client: mux.NewClient(c.Conn, c.r), socket: c.socket}
	next.unlink = context.AfterFunc(l.ctx, next.Retire)
	if old != nil {
		old.unlink()
		old.Retire()
	}
	l.shared.current.Store(next)
	return next, nil
}

// upgrade asks for [mux.Protocol], and reports whether the server has agreed.
func (c *conn) upgrade(ctx context.Context, to target, baseHeader http.Header) bool {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	detach := context.AfterFunc(ctx, func() { _ = c.Close() })
	header := baseHeader.Clone()
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", mux.Protocol)
	_ = c.writeRequest(http.MethodGet, to, header, nil) // then there is no answer either
	resp, err := http.ReadResponse(c.r, nil)            //nolint:bodyclose // a 101 has none, and any other's connection is closed
	stillOpen := detach()
	return stillOpen && err == nil && resp.StatusCode == http.StatusSwitchingProtocols && resp.Header.Get("Upgrade") == mux.Protocol
}

// peerClosed asks the kernel, for the reason that [pool] gives. Unlike [conn.alive] it takes
// no byte, and sees an end behind bytes that the goroutine that reads has not come to.
func (c *upgraded) peerClosed() bool {
	closed := true
	_ = c.socket.Control(func(fd uintptr) {
		polled := []unix.PollFd{{Fd: int32(fd), Events: pollPeerClosed}}
		_, _ = unix.Poll(polled, 0) // it is interrupted only if there is no event
		closed = polled[0].Revents&(pollPeerClosed|unix.POLLHUP|unix.POLLERR) != 0
	})
	return closed
}
