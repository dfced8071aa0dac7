package relay

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/mux"
)

// A sharedConn is the one connection that a link's small calls share, if the endpoint
// offers that. A call that it does not take gets a connection of its own from the pool.
type sharedConn struct {
	current atomic.Pointer[upgraded] // nil before the first call
	refused atomic.Bool              // the endpoint is not asked again
	// upgrading runs [relay.renewShared], which alone sets the other two, once for all calls that wait.
	upgrading singleflight.Group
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

// sharedConn returns the link's shared connection if that is alive, or else waits for a new one.
func (r *relay) sharedConn(ctx context.Context, l *link) (*upgraded, error) {
	if err := ctx.Err(); err != nil {
		return nil, notSentError{err}
	}
	if l.shared.refused.Load() {
		return nil, mux.ErrNotTaken
	}
	if c := l.shared.current.Load(); c.usable() {
		return c, nil
	}
	// HTTP is no way out meanwhile: a sidecar that stops may close such a connection
	// under a request, and leave its fate in doubt.
	outcome := l.shared.upgrading.DoChan("", func() (any, error) { return nil, r.renewShared(l) })
	select {
	case result := <-outcome:
		return l.shared.current.Load(), result.Err
	case <-ctx.Done():
		return nil, notSentError{ctx.Err()}
	}
}

// renewShared gives the link a shared connection that is alive, unless another call has just done so.
func (r *relay) renewShared(l *link) error {
	if l.shared.refused.Load() {
		return mux.ErrNotTaken
	}
	old := l.shared.current.Load()
	if old.usable() {
		return nil
	}
	c, err := r.conns.get(l.ctx, l.target)
	if err != nil {
		return notSentError{err}
	}
	if err := c.upgrade(l.ctx, l.target, l.baseHeader); err != nil {
		_ = c.Close()
		// A proxy may refuse by hanging up. An endpoint that has agreed before is going away.
		if old != nil && !errors.Is(err, errRefused) {
			return notSentError{err}
		}
		l.shared.refused.Store(true)
		return mux.ErrNotTaken
	}
	next := &upgraded{Client: mux.NewClient(c.Conn, c.r), socket: c.socket}
	next.unlink = context.AfterFunc(l.ctx, next.Retire)
	if old != nil {
		old.unlink()
		old.Retire()
	}
	l.shared.current.Store(next)
	return nil
}

var errRefused = errors.New("the endpoint offers no shared connection")

// upgrade asks for [mux.Protocol]. Any answer but a yes is errRefused.
func (c *conn) upgrade(ctx context.Context, to target, baseHeader http.Header) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	detach := context.AfterFunc(ctx, func() { _ = c.Close() })
	header := baseHeader.Clone()
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", mux.Protocol)
	_ = c.writeRequest(http.MethodGet, to, header, nil) // then there is no answer either
	resp, err := http.ReadResponse(c.r, nil)            //nolint:bodyclose // a 101 has none, and any other's connection is closed
	stillOpen := detach()
	switch {
	case !stillOpen:
		return ctx.Err()
	case err != nil:
		return err
	case resp.StatusCode != http.StatusSwitchingProtocols || resp.Header.Get("Upgrade") != mux.Protocol:
		return errRefused
	}
	return nil
}

// usable reports whether there is a connection, and it has not ended.
func (c *upgraded) usable() bool { return c != nil && !c.Retired() && !c.peerClosed() }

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
