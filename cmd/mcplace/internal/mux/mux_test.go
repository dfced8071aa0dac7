package mux

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A hijackable is the ResponseWriter of a request that came on conn.
type hijackable struct {
	http.ResponseWriter
	conn net.Conn
}

func (h hijackable) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return h.conn, bufio.NewReadWriter(bufio.NewReader(h.conn), nil), nil
}

// upgrade returns a server and the client's end of a connection to it, which has no buffer.
func upgrade(t *testing.T, handler http.HandlerFunc) (*Server, net.Conn, *bufio.Reader) {
	t.Helper()
	s := NewServer(slog.New(slog.DiscardHandler))
	t.Cleanup(s.Close)
	ours, theirs := net.Pipe()
	t.Cleanup(func() { ours.Close() })
	if !s.Upgrade(hijackable{conn: theirs}, httptest.NewRequest(http.MethodGet, "/mcp", nil), "", handler) {
		t.Fatal("the upgrade was refused")
	}
	in := bufio.NewReader(ours)
	awaitSwitch(t, in)
	return s, ours, in
}

func awaitSwitch(t *testing.T, in *bufio.Reader) {
	t.Helper()
	resp, err := http.ReadResponse(in, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusSwitchingProtocols {
		t.Fatalf("the status is %s", resp.Status)
	}
}

// dial returns a client of a real HTTP server.
func dial(t *testing.T, handler http.HandlerFunc) (*Server, *Client) {
	t.Helper()
	s := NewServer(slog.New(slog.DiscardHandler))
	t.Cleanup(s.Close)
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !Requested(r) || !s.Upgrade(w, r, "", handler) {
			w.WriteHeader(http.StatusBadRequest)
		}
	}))
	t.Cleanup(web.Close)
	conn, err := net.Dial("tcp", web.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "GET /mcp?a=1 HTTP/1.1\r\nHost: box\r\nAuthorization: first\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n", Protocol)
	in := bufio.NewReader(conn)
	awaitSwitch(t, in)
	return s, NewClient(conn, in)
}

var noHeader = NewHeader(nil)

func post(ctx context.Context, c *Client, body string) (string, error) {
	resp, err := c.Post(ctx, noHeader, []byte(body))
	if err != nil {
		return "", err
	}
	defer resp.Close()
	answer, err := io.ReadAll(resp)
	return string(answer), err
}

func bodyOf(r *http.Request) string {
	body, _ := io.ReadAll(r.Body)
	return string(body)
}

// holding answers "hold" once release is closed, and anything else at once.
func holding(began chan<- context.Context, release <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body := bodyOf(r)
		if body == "hold" {
			began <- r.Context()
			<-release
		}
		fmt.Fprint(w, body)
	}
}

// hold posts "hold", and returns the channel of the outcome.
func hold(ctx context.Context, c *Client) <-chan error {
	done := make(chan error, 1)
	go func() {
		answer, err := post(ctx, c, "hold")
		if err == nil && answer != "hold" {
			err = fmt.Errorf("the answer is %q", answer)
		}
		done <- err
	}()
	return done
}

func TestAHandlerGetsEachRequestAsIfItHadComeAlone(t *testing.T) {
	_, c := dial(t, func(w http.ResponseWriter, r *http.Request) {
		answer := fmt.Sprintf("%s %s%s %q %d %s", r.Method, r.Host, r.RequestURI, r.Header["Authorization"], r.ContentLength, bodyOf(r))
		w.Header().Set("Content-Type", "text/x")
		w.Header().Set("Content-Length", strconv.Itoa(len(answer)))
		w.WriteHeader(http.StatusTeapot)
		fmt.Fprint(w, answer)
	})
	// None inherits a token from the upgrade, or from the request before it.
	for _, token := range [][]string{nil, {"a"}, {"a"}, {"b"}, nil} {
		resp, err := c.Post(t.Context(), NewHeader(http.Header{"Authorization": token}), []byte("hi"))
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(resp)
		resp.Close()
		want := fmt.Sprintf("POST box/mcp?a=1 %q 2 hi", token)
		if err != nil || string(got) != want {
			t.Errorf("the handler saw %q (%v), want %q", got, err, want)
		}
		if resp.Status != http.StatusTeapot || resp.ContentType != "text/x" || resp.Length != int64(len(want)) {
			t.Errorf("the response has status %d, type %q and length %d", resp.Status, resp.ContentType, resp.Length)
		}
	}
}

func TestAnswersOfAnySizeDoNotMix(t *testing.T) {
	sizes := []int{0, 1, maxPending, maxPending + 1, maxPart, maxPart + 1, 3 << 20}
	answer := func(caller, size int) []byte { return bytes.Repeat([]byte{byte(caller)}, size) }
	_, c := dial(t, func(w http.ResponseWriter, r *http.Request) {
		var caller, size int
		_, _ = fmt.Sscan(bodyOf(r), &caller, &size)
		fmt.Fprint(w, "<")
		_, _ = w.Write(answer(caller, size))
		fmt.Fprint(w, ">")
	})
	var wg sync.WaitGroup
	for caller := range 16 {
		wg.Go(func() {
			for i := range sizes {
				size := sizes[(caller+i)%len(sizes)]
				got, err := post(t.Context(), c, fmt.Sprint(caller, size))
				if err != nil || got != "<"+string(answer(caller, size))+">" {
					t.Errorf("caller %d asked for %d bytes, and got %d others (%v)", caller, size, len(got), err)
				}
			}
		})
	}
	wg.Wait()
}

func TestAFlushReachesTheClient(t *testing.T) {
	heard := make(chan struct{})
	_, c := dial(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "first")
		if err := http.NewResponseController(w).Flush(); err != nil {
			t.Error(err)
		}
		<-heard
		fmt.Fprint(w, "second")
	})
	resp, err := c.Post(t.Context(), noHeader, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Close()
	first := make([]byte, len("first"))
	_, _ = io.ReadFull(resp, first)
	close(heard)
	rest, err := io.ReadAll(resp)
	if string(first) != "first" || string(rest) != "second" || err != nil || resp.Length >= 0 {
		t.Errorf("got %q and %q (%v), with length %d", first, rest, err, resp.Length)
	}
}

func TestGivingUpCancelsOneRequest(t *testing.T) {
	began, release := make(chan context.Context), make(chan struct{})
	_, c := dial(t, holding(began, release))
	ctx, cancel := context.WithCancel(t.Context())
	first := hold(ctx, c)
	firstCtx := <-began
	second := hold(t.Context(), c)
	secondCtx := <-began

	cancel()
	if err := <-first; !errors.Is(err, context.Canceled) {
		t.Errorf("the first ended with %v", err)
	}
	<-firstCtx.Done()
	if secondCtx.Err() != nil {
		t.Error("the second was cancelled too")
	}
	close(release)
	if err := <-second; err != nil {
		t.Error(err)
	}
}

func TestAResponseThatWasClosedHoldsUpNoOther(t *testing.T) {
	written := make(chan struct{})
	_, c := dial(t, func(w http.ResponseWriter, r *http.Request) {
		if bodyOf(r) == "large" {
			_, _ = w.Write(make([]byte, 20*maxPart))
			close(written)
		}
	})
	resp, err := c.Post(t.Context(), noHeader, []byte("large"))
	if err != nil {
		t.Fatal(err)
	}
	resp.Close()
	<-written
	if _, err := post(t.Context(), c, ""); err != nil {
		t.Error(err)
	}
}

func TestAPanicOrAMissedDeadlineFailsOneResponse(t *testing.T) {
	_, c := dial(t, func(w http.ResponseWriter, r *http.Request) {
		switch bodyOf(r) {
		case "panic":
			_, _ = w.Write(make([]byte, maxPart))
			panic("a bug")
		case "late":
			_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(-time.Second))
			if _, err := w.Write(make([]byte, maxPart)); !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("the write ended with %v", err)
			}
		}
	})
	for _, body := range []string{"panic", "late"} {
		if _, err := post(t.Context(), c, body); !errors.Is(err, errAborted) {
			t.Errorf("%s: the response ended with %v", body, err)
		}
		if _, err := post(t.Context(), c, ""); err != nil {
			t.Errorf("after %s: %v", body, err)
		}
	}
}

func TestWhatIsNotTaken(t *testing.T) {
	began, release := make(chan context.Context), make(chan struct{})
	_, c := dial(t, holding(began, release))
	if _, err := post(t.Context(), c, strings.Repeat("x", maxRequest)); err != nil {
		t.Errorf("the largest body: %v", err)
	}
	if _, err := post(t.Context(), c, strings.Repeat("x", maxRequest+1)); !errors.Is(err, ErrNotTaken) {
		t.Errorf("a larger body: %v", err)
	}
	if _, err := c.Post(t.Context(), make(Header, maxRequest+1), nil); !errors.Is(err, ErrNotTaken) {
		t.Errorf("a large header: %v", err)
	}
	var held []<-chan error
	for range maxOpen {
		held = append(held, hold(t.Context(), c))
		<-began
	}
	if _, err := post(t.Context(), c, ""); !errors.Is(err, ErrNotTaken) {
		t.Errorf("on a full connection: %v", err)
	}

	c.Retire()
	close(release)
	for _, done := range held {
		if err := <-done; err != nil {
			t.Errorf("open when the connection was retired: %v", err)
		}
	}
	if _, err := post(t.Context(), c, ""); !errors.Is(err, ErrTooLate) {
		t.Errorf("on a retired connection: %v", err)
	}
}

func TestTheLastAnswerClosesARetiredConnection(t *testing.T) {
	began, release := make(chan context.Context), make(chan struct{})
	s, c := dial(t, holding(began, release))
	done := hold(t.Context(), c)
	<-began
	c.Retire()
	close(release)
	if err := <-done; err != nil {
		t.Error(err)
	}
	s.conns.Close()
	s.conns.Wait(t.Context())
}

func TestALostConnectionFailsItsRequestsOnBothSides(t *testing.T) {
	began, release := make(chan context.Context), make(chan struct{})
	defer close(release)
	s, c := dial(t, holding(began, release))
	done := hold(t.Context(), c)
	served := <-began
	s.Close()
	<-served.Done()
	if err := <-done; !errors.Is(err, io.ErrUnexpectedEOF) || !c.Retired() {
		t.Errorf("the request ended with %v, and Retired is %v", err, c.Retired())
	}
}

func TestShutdownAnswersWhatIsOpenAndNamesWhatCameTooLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, release := make(chan context.Context, 2), make(chan struct{})
		s, conn, in := upgrade(t, holding(began, release))
		// The client reads nothing yet, so its second request crosses the server's bye.
		later, feed := io.Pipe()
		c := NewClient(conn, bufio.NewReader(later))
		open := hold(t.Context(), c)
		<-began
		var stopped atomic.Bool
		go func() {
			s.Shutdown(t.Context())
			stopped.Store(true)
		}()
		synctest.Wait()
		late := hold(t.Context(), c)
		synctest.Wait()
		go func() {
			_, _ = io.Copy(feed, in)
			feed.Close()
		}()

		if err := <-late; !errors.Is(err, ErrTooLate) {
			t.Errorf("the late request ended with %v", err)
		}
		synctest.Wait()
		if stopped.Load() || len(began) > 0 {
			t.Errorf("Shutdown has returned: %v; late requests that were served: %d", stopped.Load(), len(began))
		}
		close(release)
		if err := <-open; err != nil {
			t.Errorf("the open request ended with %v", err)
		}
		synctest.Wait()
		if !stopped.Load() {
			t.Error("Shutdown waits on")
		}
	})
}

func encode(frames ...frame) []byte {
	var data bytes.Buffer
	w := frameWriter{w: bufio.NewWriter(&data)}
	for _, f := range frames {
		w.add(f)
	}
	_ = w.flush(false)
	return data.Bytes()
}

func request(id uint64) frame { return frame{kind: kindRequest, id: id, head: noHeader} }

func TestAClientCannotOpenMoreThanItsShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var served atomic.Int32
		_, conn, _ := upgrade(t, func(_ http.ResponseWriter, r *http.Request) {
			served.Add(1)
			<-r.Context().Done()
		})
		go func() {
			for id := range uint64(2 * maxOpen) {
				_, _ = conn.Write(encode(request(id + 1)))
			}
		}()
		synctest.Wait()
		if n := served.Load(); n != maxOpen {
			t.Errorf("%d requests are being served, want %d", n, maxOpen)
		}
	})
}

func TestAClientThatBreaksTheProtocolIsDropped(t *testing.T) {
	for name, data := range map[string][]byte{
		"HTTP":            []byte("POST /mcp HTTP/1.1\r\n\r\n"),
		"a server's kind": encode(frame{kind: kindLast, id: 1}),
		"an id twice":     encode(request(1), request(1)),
		"a bad header":    encode(frame{kind: kindRequest, id: 1, head: []byte("no colon\r\n\r\n")}),
		"a large body":    encode(frame{kind: kindRequest, id: 1, head: noHeader, body: make([]byte, maxRequest+1)})[:prefixSize],
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, conn, in := upgrade(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
				_, _ = conn.Write(data)
				if rest, err := io.ReadAll(in); err != nil {
					t.Errorf("got %q (%v), want the connection's end", rest, err)
				}
			})
		})
	}
}

// FuzzClient has a server send anything. The request must end, and never look unsent unless a bye says so.
func FuzzClient(f *testing.F) {
	head := responseHead{status: http.StatusOK, length: -1}.appendTo(nil)
	f.Add(encode(frame{kind: kindPart, id: 1, head: head, body: []byte("a")}, frame{kind: kindLast, id: 1, body: []byte("b")}))
	f.Add(encode(frame{kind: kindBye}, frame{kind: kindLast, id: 1}))
	f.Add(encode(frame{kind: kindLast, id: 1}, frame{kind: kindAbort, id: 1}))
	f.Add(encode(frame{kind: kindRequest, id: 1}))
	f.Fuzz(func(t *testing.T, data []byte) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			_, _ = readFrame(bufio.NewReader(theirs), maxRequest)
			_, _ = theirs.Write(data)
		}()
		answer, err := post(t.Context(), NewClient(ours, bufio.NewReader(ours)), "")
		bye := encode(frame{kind: kindBye})[:1+8]
		if errors.Is(err, ErrNotTaken) || errors.Is(err, ErrTooLate) && !bytes.Contains(data, bye) || len(answer) > len(data) {
			t.Errorf("got %q (%v)", answer, err)
		}
	})
}
