package relay

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/mcplace/mcplace/internal/mcp/wire"
)

func targetOf(t testing.TB, address string) target {
	t.Helper()
	u, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	return target{URL: u}
}

// roundTrip posts a request through the pool, and returns the answer.
func roundTrip(ctx context.Context, p *pool, to target, header http.Header, request []byte) ([]byte, error) {
	resp, err := p.do(ctx, http.MethodPost, to, header, request)
	if err != nil {
		return nil, err
	}
	defer resp.close()
	return wire.ReadAnswer(resp, resp.length, maxMessage)
}

func TestNothingIsWrittenToAConnectionThatDiedWhileIdle(t *testing.T) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, requests.Add(1))
	}))
	defer server.Close()
	to := targetOf(t, server.URL)
	var p pool
	defer p.close()
	post := func() ([]byte, error) { return roundTrip(t.Context(), &p, to, nil, []byte("{}")) }
	awaitClose := func() {
		t.Helper()
		if len(p.idle) != 1 {
			t.Fatalf("the pool kept %d connections, want 1", len(p.idle))
		}
		if _, err := p.idle[0].r.Peek(1); !errors.Is(err, io.EOF) {
			t.Fatalf("the idle connection was not closed: %v", err)
		}
	}
	if _, err := post(); err != nil {
		t.Fatal(err)
	}

	server.CloseClientConnections()
	awaitClose()
	if got, err := post(); err != nil || string(got) != "2" {
		t.Fatalf("after a restart the answer is %q (%v), want that to the second request", got, err)
	}

	server.Close()
	awaitClose()
	if _, err := post(); !isNotSent(err) {
		t.Errorf("with the server gone the error is %v, want one that says that nothing was sent", err)
	}
}

const (
	benchRequest = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"hello"}}}`
	benchAnswer  = `{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"hello"}]}}`
)

// cannedServer answers each benchRequest with benchAnswer. It allocates nothing
// for a request and does next to no work, so that a benchmark measures the client.
func cannedServer(b *testing.B) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { listener.Close() })
	response := []byte("HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: " + strconv.Itoa(len(benchAnswer)) + "\r\n\r\n" + benchAnswer)
	serve := func(c net.Conn) {
		defer c.Close()
		r := bufio.NewReader(c)
		for {
			line, err := r.ReadSlice('\n')
			if err != nil {
				return
			}
			if bytes.HasPrefix(line, []byte("GET ")) {
				return // it offers no upgrade
			}
			if string(line) == "\r\n" {
				// A failure of either shows at the next read.
				_, _ = r.Discard(len(benchRequest))
				_, _ = c.Write(response)
			}
		}
	}
	go func() {
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(c)
		}
	}()
	return "http://" + listener.Addr().String() + "/mcp"
}

// measure runs call in a loop, and reports the CPU time of the whole process too.
func measure(b *testing.B, call func() ([]byte, error)) {
	cpuTime := func() time.Duration {
		var usage syscall.Rusage
		if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
			b.Fatal(err)
		}
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.ReportAllocs()
	before := cpuTime()
	for b.Loop() {
		answer, err := call()
		if err != nil || string(answer) != benchAnswer {
			b.Fatalf("the answer is %q (%v)", answer, err)
		}
	}
	b.ReportMetric(float64(cpuTime()-before)/float64(b.N), "cpu-ns/op")
}

// BenchmarkRoundTrip is the case for the pool: it makes the same call through it and through net/http.
func BenchmarkRoundTrip(b *testing.B) {
	to := targetOf(b, cannedServer(b))
	request := []byte(benchRequest)
	header := http.Header{
		"Authorization": {"Bearer token"},
		"Content-Type":  {"application/json"},
		"Accept":        {"application/json, text/event-stream"},
	}
	b.Run("pool", func(b *testing.B) {
		var p pool
		defer p.close()
		measure(b, func() ([]byte, error) { return roundTrip(b.Context(), &p, to, header, request) })
	})
	// The Transport at its cheapest: no Client, no parsing of the URL, no copy of the header.
	b.Run("transport", func(b *testing.B) {
		transport := &http.Transport{DisableCompression: true, MaxIdleConnsPerHost: maxIdle}
		defer transport.CloseIdleConnections()
		measure(b, func() ([]byte, error) {
			req := &http.Request{
				Method:        http.MethodPost,
				URL:           to.URL,
				Header:        header,
				Body:          io.NopCloser(bytes.NewReader(request)),
				ContentLength: int64(len(request)),
			}
			resp, err := transport.RoundTrip(req.WithContext(b.Context()))
			if err != nil {
				return nil, err
			}
			defer resp.Body.Close()
			return wire.ReadAnswer(resp.Body, resp.ContentLength, maxMessage)
		})
	})
}

// BenchmarkCall makes that call through the whole relay, from a line of input to a line of output.
func BenchmarkCall(b *testing.B) {
	source := fixed(cannedServer(b))
	in, stdin := io.Pipe()
	stdout, out := io.Pipe()
	ended := make(chan error)
	go func() { ended <- Serve(b.Context(), source, in, out, b.Logf) }()
	request := []byte(benchRequest + "\n")
	answers := bufio.NewScanner(stdout)
	measure(b, func() ([]byte, error) {
		if _, err := stdin.Write(request); err != nil {
			return nil, err
		}
		answers.Scan()
		return answers.Bytes(), answers.Err()
	})
	_ = stdin.Close()
	if err := <-ended; err != nil {
		b.Error(err)
	}
}
