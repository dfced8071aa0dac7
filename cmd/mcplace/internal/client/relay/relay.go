// Package relay serves a streamable HTTP endpoint of MCP over stdio, for clients
// of both eras. Payloads pass byte for byte.
//
// The client's connection outlasts the endpoint. When that is lost, the relay
// finds it again and restores what the client had set up. It repeats a request
// that reached no server, and never one that may have acted.
package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/mcplace/mcplace/internal/mcp/wire"
	"github.com/mcplace/mcplace/internal/workers"
	"github.com/mcplace/mcplace/lease/secret"
)

const (
	// maxMessage only bounds memory: the sidecar applies the owner's limit.
	maxMessage = 1 << 30
	// drainTimeout is how long requests in flight may go on after the end of input.
	drainTimeout = 5 * time.Second
	// maxCopy is the size from which a second write costs less than copying a message to add its newline.
	maxCopy = 16 << 10
	// maxBatch bounds the messages in a batch, each of which gets a goroutine and an answer.
	maxBatch = 4096
)

// An Endpoint is an MCP server's URL and its bearer token.
type Endpoint struct {
	URL   string
	Token secret.Value
	// Unchanged, if set, is asked at each new connection. If it says no, the
	// endpoint is found again before anything is sent.
	Unchanged func(context.Context) bool
}

// A Source knows where the endpoint is.
type Source interface {
	// Find is called at first, and whenever the endpoint fails. If urgent, it
	// does all it can to bring the endpoint back; otherwise it looks once.
	Find(ctx context.Context, urgent bool) (Endpoint, error)
	// Notice is text for the instructions of the handshake, or "".
	Notice() string
	// Introduce is given the client's Hello, once, when a request first has it.
	// That request and all after it wait until it returns.
	Introduce(ctx context.Context, client Hello)
}

// An EndedError from [Source.Find] says that the endpoint will never be back. The
// relay stops looking, and answers each request with the reason.
type EndedError struct {
	Reason string // sentences, without the last full stop
}

func (e EndedError) Error() string { return e.Reason }

// A relay is the state of one client's connection.
//
// Of its locks, linkLock comes first: mu, outMu and the pool's lock may each be
// taken under it. Those three are leaves.
type relay struct {
	source  Source
	warn    func(format string, args ...any)
	conns   pool
	workers *workers.Pool // run the calls

	ctx      context.Context // ends with the relay, and its cause says why
	cancel   context.CancelCauseFunc
	inFlight sync.WaitGroup // the messages that the end of input waits for

	outMu sync.Mutex // held for a whole line, so that no two messages mix
	out   io.Writer

	// Messages are sent side by side, but for two chains that keep their order. Each
	// channel is closed once the last message of its chain is through, and is nil
	// before the first. Only the goroutine that calls accept uses these fields.
	initDone    <-chan struct{} // initialize and notifications, which all else follows
	settingDone <-chan struct{} // the log level and subscriptions, which follow each other
	introduced  bool            // the source has been given the client's Hello

	linkLock  *semaphore.Weighted  // held while link is replaced, which may take seconds
	link      atomic.Pointer[link] // read with no lock; never nil once open has returned
	linkCount atomic.Int64         // numbers the links

	alertListed atomic.Bool // the client has been shown [AlertTool]

	mu      sync.Mutex       // guards the fields below, and is never held during I/O
	calls   map[string]*call // those not answered yet, by raw id
	session sessionState
	mirrors map[string][]wire.Mirror // by tool
}

// Serve relays until in ends, out fails or ctx ends. If the endpoint cannot be
// found at first, it returns the cause and reads nothing.
func Serve(ctx context.Context, source Source, in io.Reader, out io.Writer, warn func(format string, args ...any)) error {
	r, err := open(ctx, source, out, warn)
	if err != nil {
		return err
	}
	defer r.cancel(nil)
	if alerter, ok := source.(Alerter); ok {
		go r.announceAlerts(alerter)
	}
	go func() {
		err := r.read(in)
		timer := time.AfterFunc(drainTimeout, func() { r.cancel(err) })
		defer timer.Stop()
		r.inFlight.Wait()
		r.cancel(err)
	}()
	<-r.ctx.Done()
	cause := context.Cause(r.ctx)
	if ctx.Err() != nil || errors.Is(cause, io.EOF) {
		return nil
	}
	return cause
}

// open returns a relay that has found its endpoint.
func open(ctx context.Context, source Source, out io.Writer, warn func(string, ...any)) (*relay, error) {
	r := &relay{
		source:   source,
		warn:     warn,
		out:      out,
		linkLock: semaphore.NewWeighted(1),
		calls:    map[string]*call{},
		mirrors:  map[string][]wire.Mirror{},
	}
	r.ctx, r.cancel = context.WithCancelCause(ctx)
	r.workers = workers.New(r.ctx)
	context.AfterFunc(r.ctx, r.conns.close)
	if _, err := r.reconnect(r.ctx, nil, true); err != nil {
		r.cancel(err)
		return nil, err
	}
	return r, nil
}

func messageLimit() int { return maxMessage }

// read accepts the client's messages until its input ends.
func (r *relay) read(in io.Reader) error {
	lines := wire.NewLineReader(in, messageLimit)
	for {
		line, err := lines.Next()
		switch {
		case errors.As(err, new(*wire.TooLongError)):
			r.write(errorResponse(nil, wire.CodeInvalidRequest, err))
		case err != nil:
			return err
		case len(line) == 0:
			// A blank line is no message.
		case line[0] == '[':
			r.acceptBatch(line)
		default:
			r.accept(line, r.write)
		}
	}
}

// accept starts one message on its way. Answer is called once, with nil if none is due.
func (r *relay) accept(line []byte, answer func([]byte)) {
	m, err := wire.Parse(line)
	switch {
	case errors.Is(err, wire.ErrInvalid):
		envelope, _ := wire.ParseObject(line)
		answer(errorResponse(envelope.Get("id"), wire.CodeInvalidRequest, err))
	case err != nil:
		answer(errorResponse(nil, wire.CodeParse, fmt.Errorf("the line is not JSON: %w", err)))
	case m.Kind == wire.Request:
		r.startCall(m, line, answer)
	case m.Method == "notifications/cancelled":
		r.cancelCall(m, line)
		answer(nil)
	case m.Kind == wire.Notification:
		r.startNotification(m.Method, line)
		answer(nil)
	default:
		r.startResponse(m)
		answer(nil)
	}
}

// startNotification sends a notification after those before it, and before all that follows it.
func (r *relay) startNotification(method string, line []byte) {
	previous := r.initDone
	done := make(chan struct{})
	r.initDone = done
	r.inFlight.Go(func() {
		defer close(done)
		wait(previous)
		r.notify(r.link.Load(), line)
		if method == "notifications/initialized" {
			r.logAlert()
		}
	})
}

// startResponse sends the client's answer to a request of the endpoint's. It
// drops one to a request that came over an earlier link.
func (r *relay) startResponse(m wire.Message) {
	l := r.link.Load()
	id, ok := l.unprefixID(m.ID)
	if !ok {
		return
	}
	m.ID = id
	r.inFlight.Go(func() { r.notify(l, m.JSON()) })
}

// acceptBatch sends the messages of a batch one by one, and answers with one array.
func (r *relay) acceptBatch(line []byte) {
	parts, err := wire.ParseArray(line, maxBatch)
	if errors.Is(err, wire.ErrTooMany) {
		r.write(errorResponse(nil, wire.CodeInvalidRequest, fmt.Errorf("a batch may have %d messages: split it", maxBatch)))
		return
	}
	if err != nil {
		r.write(errorResponse(nil, wire.CodeParse, fmt.Errorf("the line is not JSON: %w", err)))
		return
	}
	if len(parts) == 0 {
		r.write(errorResponse(nil, wire.CodeInvalidRequest, errors.New("the batch is empty")))
		return
	}
	answered := make(chan []byte, len(parts))
	for _, part := range parts {
		r.accept(part, func(answer []byte) { answered <- answer })
	}
	r.inFlight.Go(func() {
		var answers [][]byte
		for range parts {
			if answer := <-answered; answer != nil {
				answers = append(answers, answer)
			}
		}
		if answers != nil {
			r.write(wire.Array(answers))
		}
	})
}

// wait waits until done is closed. Nil stands for nothing to wait for.
func wait(done <-chan struct{}) {
	if done != nil {
		<-done
	}
}

// write sends the client one message, unless that is nil.
func (r *relay) write(message []byte) {
	if message == nil || r.ctx.Err() != nil {
		return
	}
	message = wire.OneLine(bytes.TrimSpace(message))
	var line net.Buffers
	if len(message) < cap(message) || len(message) < maxCopy {
		line = net.Buffers{append(message, '\n')}
	} else {
		line = net.Buffers{message, []byte("\n")}
	}
	r.outMu.Lock()
	defer r.outMu.Unlock()
	if _, err := line.WriteTo(r.out); err != nil {
		r.cancel(fmt.Errorf("writing to the client: %w", err))
	}
}

// errorResponse returns an error message of the relay's own.
func errorResponse(id []byte, code int, err error) []byte {
	if id == nil {
		id = []byte("null")
	}
	return wire.Message{Kind: wire.Error, ID: id, Body: wire.ErrorBody(code, err.Error(), nil)}.JSON()
}

func notification(method string, params wire.Object) []byte {
	return wire.Message{Kind: wire.Notification, Method: method, Body: params}.JSON()
}
