package mux

import (
	"bytes"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// directTimeout is how long a write waits for the client before its rest is queued.
const directTimeout = time.Second

// A backlog writes to a connection, and keeps what the client does not take. A frame that
// is cut short spoils all after it, so this is how a response can be given up alone.
// Its callers bound what it keeps. Writes must not overlap.
type backlog struct {
	conn net.Conn
	// direct says that conn can be written to after a timeout. TLS cannot, so there all is queued.
	direct bool
	// closeConn is called when a write has failed.
	closeConn func()

	// mu guards what follows. It is a leaf.
	mu    sync.Mutex
	queue []chunk // while it is not empty, one goroutine runs drain
	err   error   // of the write that failed
}

// A chunk is bytes to write, or what to do when those before it have left.
type chunk struct {
	data []byte
	then func()
}

func newBacklog(conn net.Conn, closeConn func()) *backlog {
	_, isTCP := conn.(*net.TCPConn)
	return &backlog{conn: conn, direct: isTCP, closeConn: closeConn}
}

// Write waits for directTimeout at most.
func (b *backlog) Write(p []byte) (int, error) {
	b.mu.Lock()
	empty := len(b.queue) == 0
	err := b.err
	b.mu.Unlock()
	if err != nil {
		return 0, err
	}
	written := 0
	if b.direct && empty {
		_ = b.conn.SetWriteDeadline(time.Now().Add(directTimeout)) // if that fails, so does the write
		written, err = b.conn.Write(p)
		if err == nil {
			return written, nil
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			b.fail(err)
			return written, err
		}
		_ = b.conn.SetWriteDeadline(time.Time{})
	}
	rest := chunk{data: bytes.Clone(p[written:])}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue = append(b.queue, rest)
	if len(b.queue) == 1 {
		go b.drain(rest)
	}
	return len(p), nil
}

// afterWrites calls then once all that was written has left, or never will. It does not wait.
func (b *backlog) afterWrites(then func()) {
	b.mu.Lock()
	empty := len(b.queue) == 0
	if !empty {
		b.queue = append(b.queue, chunk{then: then})
	}
	b.mu.Unlock()
	if empty {
		then()
	}
}

// drain works through the queue, of which c is the first, until it is empty.
func (b *backlog) drain(c chunk) {
	for more := true; more; c, more = b.advance() {
		if c.then != nil {
			c.then()
			continue
		}
		if _, err := b.conn.Write(c.data); err != nil {
			b.fail(err)
		}
	}
}

// advance drops the first chunk, and returns the next if there is one.
func (b *backlog) advance() (chunk, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queue[0] = chunk{}
	b.queue = b.queue[1:]
	if len(b.queue) == 0 {
		b.queue = nil
		return chunk{}, false
	}
	return b.queue[0], true
}

func (b *backlog) fail(err error) {
	b.mu.Lock()
	b.err = err
	b.mu.Unlock()
	b.closeConn()
}
