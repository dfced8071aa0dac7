package connect_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A mock is a legacy streamable server that a test can make misbehave.
type mock struct {
	url string

	mu       sync.Mutex
	session  int
	seen     []string // each request's name
	override func(w http.ResponseWriter, r *posted) (answered bool)
}

// A posted is a request to a mock.
type posted struct {
	*http.Request
	// name is the tool, or else the JSON-RPC method, or else the HTTP one.
	name string
	id   string
}

func readPosted(r *http.Request) *posted {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	var m struct {
		ID     json.RawMessage
		Method string
		Params struct{ Name string }
	}
	switch _ = json.Unmarshal(body, &m); m.Method {
	case "":
		return &posted{r, r.Method, string(m.ID)}
	case "tools/call":
		return &posted{r, m.Params.Name, string(m.ID)}
	}
	return &posted{r, m.Method, string(m.ID)}
}

func (r *posted) answer(result string) string {
	return `{"jsonrpc":"2.0","id":` + r.id + `,"result":` + result + `}`
}

func (r *posted) failure(code int, message string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%q}}`, r.id, code, message)
}

func textJSON(text string) string {
	quoted, _ := json.Marshal(text)
	return `{"content":[{"type":"text","text":` + string(quoted) + `}]}`
}

func respond(w http.ResponseWriter, status int, contentType, body string) bool {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(status)
	_, _ = io.WriteString(w, body)
	w.(http.Flusher).Flush()
	return true
}

func newMock(t *testing.T) *mock {
	m := &mock{}
	m.url = serve(t, m)
	return m
}

// on makes override see each request first.
func (m *mock) on(override func(w http.ResponseWriter, r *posted) (answered bool)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.override = override
}

func (m *mock) count(name string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(m.seen), func(seen string) bool { return seen != name }))
}

func (m *mock) want(t *testing.T, name string, times int) {
	t.Helper()
	if got := m.count(name); got != times {
		t.Errorf("%s came %d times, want %d", name, got, times)
	}
}

// ServeHTTP answers any tool with the request's URL and headers.
func (m *mock) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r := readPosted(req)
	m.mu.Lock()
	if m.seen = append(m.seen, r.name); r.name == "initialize" {
		m.session++
		w.Header().Set("Mcp-Session-Id", fmt.Sprint("session-", m.session))
	}
	override := m.override
	m.mu.Unlock()
	result := `{}`
	switch {
	case override != nil && override(w, r):
		return
	case r.name == "server/discover":
		http.Error(w, "no session", http.StatusBadRequest)
		return
	case r.Method == http.MethodGet:
		w.WriteHeader(http.StatusMethodNotAllowed)
		return
	case r.id == "":
		w.WriteHeader(http.StatusAccepted)
		return
	case r.name == "initialize":
		result = `{"protocolVersion":"2025-06-18","capabilities":{"tools":{},"logging":{}}}`
	case r.name == "tools/list":
		result = `{"tools":[{"name":"for-` + r.Header.Get("X-User") + `"}]}`
	case !strings.Contains(r.name, "/"):
		result = textJSON(fmt.Sprint(r.URL, " ", r.Header))
	}
	respond(w, http.StatusOK, "application/json", r.answer(result))
}
