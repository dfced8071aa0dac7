package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/mcplace/mcplace/connect/internal/proc"
	"github.com/mcplace/mcplace/connect/internal/shell"
	"github.com/mcplace/mcplace/connect/internal/sshdial"
	"github.com/mcplace/mcplace/placement/config"
)

// tunnelScript connects its stdin and stdout to host $1 and port $2. POSIX has
// no tool for that, so it takes whichever of the usual ones it finds.
const tunnelScript = `has() { command -v "$1" >/dev/null; }
has nc && exec nc "$1" "$2"
has socat && exec socat - "TCP:$3"
has busybox && busybox nc --help >/dev/null 2>&1 && exec busybox nc "$1" "$2"
has bash && exec bash -c 'exec 3<>"/dev/tcp/$1/$2" || exit; trap : TERM; cat <&0 >&3 & cat <&3; kill $! 2>/dev/null; wait' bash "$1" "$2"
echo 'SSH through an exec environment needs nc, socat or bash there' >&2; exit 127`

// dial reaches an SSH server, and sets l.client unless the link is a greeting.
func (l *link) dial(ctx context.Context, done trace) error {
	before := l.route[:len(l.route)-1]
	target, err := l.resolve(ctx)
	if err != nil {
		return err
	}
	if len(before) == 0 {
		before = target.Jumps
	}
	if err := l.heldRefusal(ctx, target); err != nil {
		return err
	}
	release, err := l.pool.acquireDialPermit(ctx, before.Revision()+target.Addr())
	if err != nil {
		return err
	}
	// Another login may have been refused during the wait.
	if err := l.heldRefusal(ctx, target); err != nil {
		release(0)
		return err
	}
	charged, err := l.handshake(ctx, before, target, done)
	if l.manual {
		charged = 0
	}
	release(charged)
	return err
}

func (l *link) resolve(ctx context.Context) (*sshdial.Target, error) {
	ctx, cancel := l.withOpenTimeout(ctx)
	defer cancel()
	return sshdial.Resolve(ctx, last(l.route), len(l.route) > 1, withoutOurs(l.pool.environ))
}

func (l *link) heldRefusal(ctx context.Context, target *sshdial.Target) error {
	if l.manual {
		return nil
	}
	ctx, cancel := l.withOpenTimeout(ctx)
	defer cancel()
	return l.pool.heldRefusal(ctx, l.revision, target.Offer)
}

// handshake connects from the end of before. It also returns the server's penalty for that.
func (l *link) handshake(ctx context.Context, before config.Route, target *sshdial.Target, done trace) (time.Duration, error) {
	if err := l.checkRoom(before); err != nil {
		return 0, err
	}
	began := time.Now()
	openCtx, cancel := l.withOpenTimeout(ctx)
	defer cancel()
	conn, err := l.pool.connect(openCtx, before, target, done)
	if err != nil {
		return 0, target.Explain(err)
	}
	if l.purpose == greeting {
		err = target.Greet(openCtx, conn)
	} else {
		verified := func(fingerprint string) { done(stepHostKey, fingerprint) }
		l.client, err = target.Login(openCtx, monitoredConn{Conn: conn, liveness: l.liveness}, verified)
	}
	if err != nil {
		conn.Close()
		if b, ok := conn.(*bridge); ok {
			err = target.ProxyFailure(openCtx, err, b.stderr.String())
		}
		err = target.Explain(err)
	}
	charged := penalty(l.purpose, err)
	givenUp := err != nil && ctx.Err() != nil // which says nothing of the server
	greeted := err == nil && l.purpose == greeting
	if greeted || givenUp {
		return charged, err
	}
	if err := l.pool.noteLogin(l.revision, began, err); err != nil {
		return charged, err
	}
	done(stepLogin, "as "+target.User)
	go func() {
		_ = l.client.Wait()
		l.liveness.Cancel(shell.ErrClosed)
	}()
	return 0, nil
}

// checkRoom refuses a connection from the host that would take a descriptor from clients.
func (l *link) checkRoom(before config.Route) error {
	switch {
	case len(before) > 0: // it goes through another link
		return nil
	case l.purpose == greeting: // a sound machine must not count as offline because starts have filled their part
		return proc.CheckRoomForUse()
	}
	return proc.CheckRoomForStart()
}

// connect returns a connection to the target's port from the end of route.
func (p *Pool) connect(ctx context.Context, route config.Route, t *sshdial.Target, done trace) (net.Conn, error) {
	resolved := t.User + "@" + t.Addr()
	if len(route) == 0 && t.ProxyCommand == "" {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.Addr())
		if dns, ok := errors.AsType[*net.DNSError](err); ok {
			return nil, fmt.Errorf(`the name %q does not resolve (%s): check "host" and ~/.ssh/config`, t.Host, dns.Err)
		}
		done(stepResolve, resolved)
		if err != nil {
			return nil, err
		}
		done(stepConnect, conn.RemoteAddr().String())
		return conn, nil
	}

	done(stepResolve, resolved) // it is another who looks the name up
	conn, err := p.tunnel(ctx, route, t)
	if err != nil {
		return nil, err
	}
	if len(route) == 0 {
		done(stepConnect, "by its ProxyCommand")
	} else {
		done(stepConnect, "via "+last(route).Name)
	}
	return conn, nil
}

// tunnel connects to the target through the end of route, or by its ProxyCommand if route is empty.
func (p *Pool) tunnel(ctx context.Context, route config.Route, t *sshdial.Target) (net.Conn, error) {
	switch {
	case len(route) == 0:
		return p.pipeThrough(ctx, nil, "sh", "-c", "exec "+t.ProxyCommand)
	case last(route).Type != config.EnvSSH:
		return p.pipeThrough(ctx, route, "sh", "-c", tunnelScript, "sh", t.Host, strconv.Itoa(t.Port), t.Addr())
	}
	return p.forward(ctx, route, t.Addr())
}

// forward has an SSH server connect to addr.
func (p *Pool) forward(ctx context.Context, route config.Route, addr string) (net.Conn, error) {
	jump, err := p.acquire(ctx, route, tunnels)
	if err != nil {
		return nil, via(route, err)
	}
	conn, err := jump.client.DialContext(ctx, "tcp", addr)
	if err != nil {
		jump.release()
		return nil, via(route, fmt.Errorf("connecting to %s: %w", addr, err))
	}
	b := &bridge{}
	b.start(conn, func() {
		shell.RunCleanup(func() { conn.Close() })
		jump.release()
	})
	return b, nil
}

// pipeThrough returns a command's stdin and stdout as a connection.
func (p *Pool) pipeThrough(ctx context.Context, route config.Route, argv ...string) (net.Conn, error) {
	b := &bridge{}
	stream, err := p.run(ctx, route, argv, nil, &b.stderr)
	if err != nil {
		return nil, err
	}
	b.start(stream, func() { _, _ = stream.Stop(context.Background(), 500*time.Millisecond) })
	return b, nil
}

// A bridge is a connection over a stream. Closing it ends reads and writes at
// once, even while the link that carries the stream is silent.
type bridge struct {
	net.Conn
	stop   func()
	stderr stderrHead
}

func (b *bridge) start(stream io.ReadWriter, stop func()) {
	near, far := net.Pipe()
	b.Conn = near
	b.stop = sync.OnceFunc(stop)
	go func() {
		_, _ = io.Copy(stream, far)
		far.Close()
	}()
	go func() {
		_, _ = io.Copy(far, stream)
		far.Close()
		_, _ = io.Copy(io.Discard, stream) // a process must be read to its end
	}()
}

func (b *bridge) Close() error {
	err := b.Conn.Close()
	shell.RunCleanup(b.stop)
	return err
}

// A stderrHead keeps the beginning of a command's stderr.
type stderrHead struct {
	mu   sync.Mutex // a leaf
	text []byte
}

func (h *stderrHead) Write(p []byte) (int, error) {
	const limit = 1024
	h.mu.Lock()
	defer h.mu.Unlock()
	room := limit - len(h.text)
	h.text = append(h.text, p[:min(len(p), room)]...)
	return len(p), nil
}

// String returns the text on one line.
func (h *stderrHead) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return strings.Join(strings.Fields(string(h.text)), " ")
}

// A monitoredConn takes each byte that arrives for a sign of life.
type monitoredConn struct {
	net.Conn
	liveness *shell.Liveness
}

func (c monitoredConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if n > 0 {
		c.liveness.MarkActive()
	}
	return n, err
}

// keepAlive gives a server that runs no keeper something to answer.
func (l *link) keepAlive() {
	for {
		select {
		case <-l.liveness.HeartbeatDue():
			_, _, _ = l.client.SendRequest("keepalive@openssh.com", true, nil)
		case <-l.liveness.Ctx.Done():
			return
		}
	}
}
