package mux

import (
	"cmp"
	"net/http"
	"os"
	"slices"
	"strconv"
	"time"
)

// maxPending is how much of a response is gathered before a part of it leaves.
const maxPending = 4 << 10

// A responseWriter is the [http.ResponseWriter] of one request.
type responseWriter struct {
	conn   *serverConn
	id     uint64
	header http.Header

	status   int // 0 until it is set
	sentHead bool
	pending  []byte    // what has been written, and has not left
	deadline time.Time // for writes; zero for none
	err      error     // of a write; the response is broken from then on
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) { w.status = cmp.Or(w.status, status) }

func (w *responseWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if len(w.pending)+len(p) <= maxPending {
		w.pending = append(w.pending, p...)
		return len(p), w.err
	}
	if err := w.FlushError(); err != nil {
		return 0, err
	}
	written := 0
	for part := range slices.Chunk(p, maxPart) {
		if err := w.sendPart(part); err != nil {
			return written, err
		}
		written += len(part)
	}
	return written, nil
}

// FlushError is for [http.ResponseController].
func (w *responseWriter) FlushError() error {
	err := w.sendPart(w.pending)
	w.pending = w.pending[:0]
	return err
}

// SetWriteDeadline is for [http.ResponseController]. The deadline is looked at between
// two frames, so that it fails this response alone.
func (w *responseWriter) SetWriteDeadline(t time.Time) error {
	w.deadline = t
	return nil
}

func (w *responseWriter) sendPart(body []byte) error {
	if w.err == nil && !w.deadline.IsZero() && time.Now().After(w.deadline) {
		w.err = os.ErrDeadlineExceeded
	}
	if w.err == nil {
		w.err = w.send(kindPart, body)
	}
	return w.err
}

// end sends the last frame. Whole says that the handler has returned.
func (w *responseWriter) end(whole bool) {
	// A failure has closed the connection, which ends the request too.
	if whole && w.err == nil {
		_ = w.send(kindLast, w.pending)
	} else {
		_ = w.conn.send(frame{kind: kindAbort, id: w.id})
	}
}

func (w *responseWriter) send(k kind, body []byte) error {
	f := frame{kind: k, id: w.id, body: body}
	if !w.sentHead {
		w.WriteHeader(http.StatusOK)
		head := responseHead{status: w.status, length: -1, contentType: w.header.Get("Content-Type")}
		if length, err := strconv.ParseInt(w.header.Get("Content-Length"), 10, 64); err == nil {
			head.length = length
		}
		f.head = head.appendTo(make([]byte, 0, 32))
		w.sentHead = true
	}
	return w.conn.send(f)
}
