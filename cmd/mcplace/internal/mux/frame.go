// Package mux carries many small POSTs to one URL over one connection, between
// mcplace connect and its sidecar. A handler gets each as if it had come alone.
//
// Over HTTP/1.1 each open request has a connection of its own, and most of a
// small call's cost is the system calls and wakeups for that. Here the requests
// and answers of one moment share theirs.
//
// A response that is not read holds up only its own handler: see [maxUnread]. A client
// that stops reading its connection loses only the responses that outgrow the [backlog],
// or what is left of their windows.
//
// A connection begins as a GET that asks for an upgrade to [Protocol]. From then
// on both sides send frames. The protocol is private: a client that is refused
// uses plain HTTP, so a change needs only a new name.
package mux

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
)

// Protocol is the value of the Upgrade header.
const Protocol = "mcplace-mux/2"

const (
	// maxOpen bounds one connection's open requests. It is the default of limits.maxSessionCalls,
	// since a call that goes by HTTP may be left in doubt when the sidecar stops.
	maxOpen = 256
	// maxRequest bounds a request's header, and its body. A larger body may have to wait
	// for room in the sidecar's budget, which must hold up no other request.
	maxRequest = 16 << 10
	// maxPart bounds the part of a response that one frame has, so that others get their turn.
	maxPart = 256 << 10
	// maxUnread is a response's window: no part is sent while so many of its bytes may be unread.
	// So a client has room for every frame, and never stops reading the connection for one response.
	maxUnread = 8 << 20
	// readStep is how many bytes one kindRead reports.
	readStep = 1 << 20
)

// A kind says what a frame means.
type kind byte

const (
	// kindRequest opens a request, whose id is greater than any before it. Its head is an HTTP header.
	kindRequest kind = iota + 1
	// kindCancel says that the client has given a request up. That stays open until the server ends it.
	kindCancel
	// kindPart has a part of a response. The first frame of a response has a [responseHead].
	kindPart
	// kindLast is a kindPart that ends its request.
	kindLast
	// kindAbort ends a request whose response is incomplete.
	kindAbort
	// kindBye says that no request with a greater id has been served, or will be.
	kindBye
	// kindRead says that the reader of a response has taken another readStep bytes of its frames.
	kindRead
)

// A frame is written as its kind (1 byte), its id (8) and the sizes of its head (2)
// and body (4), all big-endian, followed by those two.
type frame struct {
	kind       kind
	id         uint64
	head, body []byte
	// buffer has head and body, if the frame was read and is large.
	buffer *largeBuffer
}

// Only responses have frames this large. New memory for each would cost more than its reading.
type largeBuffer [maxRequest + maxPart]byte

var largeBuffers = sync.Pool{New: func() any { return new(largeBuffer) }}

// size returns how many bytes f is written as.
func (f frame) size() int { return prefixSize + len(f.head) + len(f.body) }

// release lets another frame have f's memory.
func (f frame) release() {
	if f.buffer != nil {
		largeBuffers.Put(f.buffer)
	}
}

const prefixSize = 1 + 8 + 2 + 4

var errProtocol = errors.New("the peer does not follow " + Protocol)

// readFrame returns the next frame, in memory of its own.
func readFrame(r *bufio.Reader, maxBody int) (frame, error) {
	prefix, err := r.Peek(prefixSize)
	if err != nil {
		return frame{}, err
	}
	f := frame{kind: kind(prefix[0]), id: binary.BigEndian.Uint64(prefix[1:])}
	headSize := int64(binary.BigEndian.Uint16(prefix[9:]))
	bodySize := int64(binary.BigEndian.Uint32(prefix[11:]))
	if headSize > maxRequest || bodySize > int64(maxBody) {
		return frame{}, fmt.Errorf("%w: a frame is too large", errProtocol)
	}
	_, _ = r.Discard(prefixSize) // Peek has buffered it
	var data []byte
	if bodySize > maxPart/4 { // a smaller one may wait for its reader, and would waste the buffer
		f.buffer = largeBuffers.Get().(*largeBuffer)
		data = f.buffer[:headSize+bodySize]
	} else {
		data = make([]byte, headSize+bodySize)
	}
	if _, err := io.ReadFull(r, data); err != nil {
		return frame{}, err
	}
	f.head = data[:headSize]
	f.body = data[headSize:]
	return f, nil
}

// A frameWriter is safe for concurrent use. After one error, every flush fails.
type frameWriter struct {
	mu    sync.Mutex // guards what follows; it is held while a write waits for the peer
	w     *bufio.Writer
	added int64 // the bytes of all frames so far
}

// add puts f behind all frames before it. It may not leave before a flush.
// It returns the offset of f's end among all frames.
func (w *frameWriter) add(f frame) int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	prefix := append(w.w.AvailableBuffer(), byte(f.kind))
	prefix = binary.BigEndian.AppendUint64(prefix, f.id)
	prefix = binary.BigEndian.AppendUint16(prefix, uint16(len(f.head)))
	prefix = binary.BigEndian.AppendUint32(prefix, uint32(len(f.body)))
	// A bufio.Writer keeps its first error, and Flush returns it.
	_, _ = w.w.Write(prefix)
	_, _ = w.w.Write(f.head)
	_, _ = w.w.Write(f.body)
	w.added += int64(f.size())
	return w.added
}

// flush returns once all frames that were added are written. If other requests are
// open, it first lets their goroutines run, so that one write may take their frames too.
func (w *frameWriter) flush(othersOpen bool) error {
	if othersOpen {
		runtime.Gosched()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.w.Flush()
}

// A responseHead is all that a client learns of a response's header. It is written as
// the status (2 bytes), the length (8) and the content type.
type responseHead struct {
	status      int
	length      int64 // of the body; negative if unknown
	contentType string
}

func (h responseHead) appendTo(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint16(dst, uint16(h.status))
	dst = binary.BigEndian.AppendUint64(dst, uint64(h.length))
	return append(dst, h.contentType...)
}

func parseResponseHead(data []byte) (responseHead, error) {
	if len(data) < 2+8 {
		return responseHead{}, fmt.Errorf("%w: a response has no head", errProtocol)
	}
	return responseHead{
		status:      int(binary.BigEndian.Uint16(data)),
		length:      int64(binary.BigEndian.Uint64(data[2:])),
		contentType: string(data[10:]),
	}, nil
}
