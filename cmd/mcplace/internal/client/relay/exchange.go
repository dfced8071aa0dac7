package relay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/mux"
	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/internal/mcp/wire"
	"github.com/mcplace/mcplace/internal/mcp/wire/sse"
)

// A reply is the answer to one request.
type reply struct {
	line    []byte // a JSON-RPC message
	status  int    // of HTTP
	session string // the id of the legacy session that it begins, or ""
}

// post sends a request once. What comes before its answer goes to onMessage.
func (r *relay) post(ctx context.Context, l *link, header http.Header, id, line []byte, onMessage func(wire.Message, []byte)) (reply, error) {
	resp, err := r.conns.do(ctx, http.MethodPost, l.target, header, line)
	if err != nil {
		return reply{}, err
	}
	return readReply(resp, id, onMessage)
}

// postCall is post for a call, which goes by the link's shared connection if it can.
func (r *relay) postCall(l *link, c *call) (reply, error) {
	header := r.header(l, c)
	if c.Method != "initialize" { // whose answer has a header that only HTTP carries
		encoded := l.encodedHeader
		if c.modern() {
			encoded = mux.NewHeader(header)
		}
		resp, err := r.postShared(c.ctx, l, encoded, c.line)
		if err == nil {
			return readReply(resp, c.ID, r.forwarder(l))
		}
		if !errors.Is(err, mux.ErrNotTaken) {
			return reply{}, err
		}
	}
	return r.post(c.ctx, l, header, c.ID, c.line, r.forwarder(l))
}

// readReply reads and closes the response to the request with this id.
func readReply(resp *response, id []byte, onMessage func(wire.Message, []byte)) (got reply, err error) {
	defer resp.close()
	got = reply{status: resp.status, session: resp.session}
	if isStream(resp) {
		got.line, err = readStream(resp, onMessage)
		return got, err
	}
	got.line, err = wire.ReadAnswer(resp, resp.length, maxMessage)
	if resp.status != http.StatusOK {
		// The status says what became of the request, even if the body was cut short.
		got.line, err = readFailure(id, resp.status, got.line)
		return got, err
	}
	if err != nil {
		return got, err
	}
	if !strings.HasPrefix(resp.contentType, "application/json") {
		return got, errors.New("the answer is not JSON: check that the URL is a sidecar's")
	}
	return got, nil
}

func isStream(resp *response) bool {
	return resp.status == http.StatusOK && strings.HasPrefix(resp.contentType, "text/event-stream")
}

// readStream returns the answer that ends a stream.
func readStream(resp *response, onMessage func(wire.Message, []byte)) ([]byte, error) {
	events := sse.NewReader(resp, messageLimit)
	for {
		event, err := events.Next()
		if errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, err
		}
		m, err := wire.Parse(event.Data)
		if err != nil {
			continue // an event that is no message means nothing to the client
		}
		if m.Method == "" {
			_, _ = io.Copy(io.Discard, resp) // the end follows at once, and frees the connection
			return event.Data, nil
		}
		onMessage(m, event.Data)
	}
}

// readFailure turns an HTTP failure into the answer to id, or into an error.
func readFailure(id []byte, status int, body []byte) ([]byte, error) {
	m, _ := wire.Parse(body)
	envelope, _ := wire.ParseObject(body)
	text := envelope.Object("error").Text("message")
	if text == "" {
		text = string(bytes.TrimSpace(body[:min(len(body), 500)]))
	}
	err := fmt.Errorf("the sidecar answered %d: %s", status, text)
	isRPCError := m.Kind == wire.Error
	delivery := m.Body.Object("_meta").Text(wire.MetaDelivery)
	switch {
	case status == http.StatusUnauthorized, status == http.StatusGone:
		return nil, notSentError{err} // the token or the lease has ended
	case status == http.StatusNotFound && !isRPCError:
		return nil, notSentError{err} // the session is unknown, as after a restart
	case status == http.StatusServiceUnavailable && delivery == string(connect.NotSent):
		return nil, notSentError{err}
	case isRPCError:
		m.ID = id // a request that was refused unread has none
		return m.JSON(), nil
	case status/100 == 4:
		return errorResponse(id, wire.CodeInvalidRequest, err), nil
	}
	return nil, err
}

// notify sends a message that has no answer. It matters only to the legacy session that it is for.
func (r *relay) notify(l *link, line []byte) {
	if l.session != "" {
		_, _ = r.post(r.ctx, l, l.sessionHeader, nil, line, r.forwarder(l))
	}
}

// forwarder returns what passes the endpoint's own messages to the client.
func (r *relay) forwarder(l *link) func(wire.Message, []byte) {
	return func(m wire.Message, line []byte) {
		switch {
		case m.Kind == wire.Request:
			m.ID = l.prefixID(m.ID)
			line = m.JSON()
		case m.Method == "notifications/cancelled":
			m.Body = m.Body.With("requestId", l.prefixID(m.Body.Get("requestId")))
			line = m.JSON()
		}
		r.write(line)
	}
}

// failureResponse returns the answer to a request that the endpoint did not answer. A
// tool's is a result, which a model gets to read.
func failureResponse(m wire.Message, err error) []byte {
	delivery := connect.NotSent
	text := fmt.Sprintf("mcplace cannot reach its sidecar: %v. The request was not sent.", err)
	if ended, ok := errors.AsType[EndedError](err); ok {
		text = ended.Reason + ". The request was not sent."
	}
	if !isNotSent(err) {
		delivery = connect.Sent
		text = fmt.Sprintf("mcplace lost its sidecar during the request: %v. It may have acted, and was not sent again: check before you repeat it.", err)
	}
	meta := wire.Object{}.Add(wire.MetaDelivery, wire.Quote(string(delivery))).JSON()
	if m.Method != "tools/call" {
		body := wire.ErrorBody(wire.CodeInternal, text, meta).Add("_meta", meta)
		return wire.Message{Kind: wire.Error, ID: m.ID, Body: body}.JSON()
	}
	return toolResponse(m, textResult(text).Add("isError", []byte("true")).Add("_meta", meta))
}

// textResult returns a tool's result that holds one text.
func textResult(text string) wire.Object {
	content := wire.Object{}.Add("type", wire.Quote("text")).Add("text", wire.Quote(text))
	return wire.Object{}.Add("content", wire.Array([][]byte{content.JSON()}))
}

// toolResponse answers the tool call m with a result of the relay's own, in the era of m.
func toolResponse(m wire.Message, result wire.Object) []byte {
	if modernVersion(m) != "" {
		result = result.Add("resultType", wire.Quote("complete"))
	}
	return wire.Message{Kind: wire.Result, ID: m.ID, Body: result}.JSON()
}

// modernVersion returns the version that a request of the modern era carries, and "" for a legacy one.
func modernVersion(m wire.Message) string { return m.Body.Object("_meta").Text(wire.MetaVersion) }
