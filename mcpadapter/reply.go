package mcpadapter

import (
	"bytes"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/mcplace/mcplace/internal/lazytimer"
	"github.com/mcplace/mcplace/internal/mcp/wire"
)

const (
	// keepAlive is how long a response may be silent. Clients and proxies give up on one.
	keepAlive = 20 * time.Second
	// writeTimeout is how long a client may take to read one message.
	writeTimeout = 30 * time.Second
	// smallReply fits the socket's buffer, so writing it needs no deadline.
	smallReply = 16 << 10
)

var errNoStream = errors.New("the client has no stream open")

// A reply is one HTTP response, and always valid UTF-8. It is plain JSON if the answer comes first, and
// turns into an event stream if anything else does. It is safe for concurrent use.
type reply struct {
	w         http.ResponseWriter
	canStream bool // the client accepts an event stream
	isBatch   bool // so each answer is an event; it is set before any is written

	// mu guards w and all below. It is held while a write waits for the client.
	mu        sync.Mutex
	timer     lazytimer.Timer // sends a comment after keepAlive of silence
	streaming bool            // the response has begun as an event stream
	closed    bool            // the answer was written, a write failed, or the handler is returning
}

func (a *Adapter) newReply(w http.ResponseWriter, r *http.Request) *reply {
	p := &reply{w: w, canStream: acceptsStream(r)}
	a.timers.Start(&p.timer, keepAlive, func() { _ = p.event() })
	return p
}

func acceptsStream(r *http.Request) bool {
	accept := r.Header["Accept"]
	for _, value := range accept {
		if strings.Contains(value, "text/event-stream") || strings.Contains(value, "/*") {
			return true
		}
	}
	return len(accept) == 0
}

// send writes a notification or a request to the stream.
func (p *reply) send(m wire.Message) error { return p.event(m.JSON()) }

// event writes the parts of one message to the stream, or with none a comment.
func (p *reply) event(parts ...[]byte) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || !p.canStream {
		return errNoStream
	}
	if !p.streaming {
		h := p.w.Header()
		h.Set("Content-Type", "text/event-stream")
		h.Set("Cache-Control", "no-cache, no-transform")
		h.Set("X-Accel-Buffering", "no")
		p.streaming = true
	}
	control := http.NewResponseController(p.w)
	_ = control.SetWriteDeadline(time.Now().Add(writeTimeout))
	lead := "event: message\ndata: "
	if len(parts) == 0 {
		lead = ":"
	}
	_, _ = p.w.Write([]byte(lead))
	for _, part := range parts {
		_, _ = p.w.Write(wire.OneLine(validUTF8(part)))
	}
	_, _ = p.w.Write([]byte("\n\n"))
	err := control.Flush()
	p.closed = err != nil
	p.timer.Reset(keepAlive)
	return err
}

// finish writes the parts of the answer. A stream has sent its status already.
func (p *reply) finish(status int, parts [][]byte) {
	p.mu.Lock()
	if p.streaming || p.isBatch {
		p.mu.Unlock()
		_ = p.event(parts...)
		return
	}
	defer p.mu.Unlock()
	p.closed = true
	size := 0
	for i, part := range parts {
		parts[i] = validUTF8(part)
		size += len(parts[i])
	}
	if size > smallReply {
		_ = http.NewResponseController(p.w).SetWriteDeadline(time.Now().Add(writeTimeout))
	}
	h := p.w.Header()
	h["Content-Type"] = jsonType
	h["Content-Length"] = []string{strconv.Itoa(size)}
	p.w.WriteHeader(status)
	for _, part := range parts {
		_, _ = p.w.Write(part)
	}
}

// validUTF8 replaces what is not UTF-8, for which some clients drop their whole connection.
func validUTF8(text []byte) []byte {
	if utf8.Valid(text) {
		return text
	}
	return bytes.ToValidUTF8(text, []byte("\ufffd"))
}

// jsonType is shared by all responses, which spares each an allocation.
var jsonType = []string{"application/json"}

func (p *reply) isStreaming() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.streaming
}

// close must be called before the handler returns; nothing is written after it.
func (p *reply) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.timer.Stop()
}
