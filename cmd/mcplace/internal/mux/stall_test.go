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
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// writeTimeout is what the sidecar gives a write.
const writeTimeout = 30 * time.Second

// sized answers a number with so many bytes, and counts those that it was rid of.
func sized(written *atomic.Int64) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		size, _ := strconv.Atoi(bodyOf(r))
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout))
		n, _ := w.Write(make([]byte, size))
		written.Add(int64(n))
	}
}

// ask posts to [sized], and returns the channel of the outcome.
func ask(ctx context.Context, c *Client, size int) <-chan error {
	done := make(chan error, 1)
	go func() {
		answer, err := post(ctx, c, strconv.Itoa(size))
		if err == nil && len(answer) != size {
			err = fmt.Errorf("the answer has %d bytes", len(answer))
		}
		done <- err
	}()
	return done
}

// suspended returns a client that reads nothing from its connection until resume is called.
func suspended(conn net.Conn, in io.Reader) (c *Client, resume func()) {
	later, feed := io.Pipe()
	return NewClient(conn, bufio.NewReader(later)), func() {
		go func() {
			_, _ = io.Copy(feed, in)
			feed.Close()
		}()
	}
}

func TestASuspendedClientLosesOnlyItsLargeResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var written atomic.Int64
		_, conn, in := upgrade(t, sized(&written))
		c, resume := suspended(conn, in)
		large := ask(t.Context(), c, 8<<20)
		synctest.Wait()
		small, medium := ask(t.Context(), c, 10), ask(t.Context(), c, 2*maxPart)
		<-time.After(time.Hour)
		if n := written.Load(); n != 10+4*maxPart {
			t.Errorf("the handlers have returned after %d bytes", n)
		}
		resume()
		if err := <-large; !errors.Is(err, errAborted) {
			t.Errorf("the large response ended with %v", err)
		}
		if err := errors.Join(<-small, <-medium, <-ask(t.Context(), c, 8<<20)); err != nil {
			t.Error(err)
		}
	})
}

func TestWhatIsKeptForAClientThatDoesNotReadIsBounded(t *testing.T) {
	for size, most := range map[int]int64{1: maxOpen, 1 << 20: commonRoom} {
		synctest.Test(t, func(t *testing.T) {
			var written atomic.Int64
			_, conn, _ := upgrade(t, sized(&written))
			go func() {
				for id := range uint64(2 * maxOpen) {
					f := request(id + 1)
					f.body = []byte(strconv.Itoa(size))
					_, _ = conn.Write(encode(f))
				}
			}()
			<-time.After(time.Hour)
			if n := written.Load(); n == 0 || n > most {
				t.Errorf("of answers of %d bytes, %d bytes are kept, want at most %d", size, n, most)
			}
		})
	}
}

// Over TCP a write is tried first, and only its rest is queued.
func TestABacklogKeepsWhatAWriteHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		b := &backlog{conn: theirs, direct: true, closeConn: func() { t.Error("a write has failed") }}
		first := make([]byte, 2)
		go func() { _, _ = ours.Read(first) }()
		reused := []byte("abcd")
		_, _ = b.Write(reused)
		copy(reused, "efgh")
		_, _ = b.Write(reused)
		b.afterWrites(func() { theirs.Close() })
		<-time.After(time.Hour)
		if rest, _ := io.ReadAll(ours); string(first)+string(rest) != "abcdefgh" {
			t.Errorf("got %q and %q", first, rest)
		}
	})
}

func TestAResponseThatIsNotReadFailsNoOther(t *testing.T) {
	for size, want := range map[int]error{maxUnread / 2: nil, 2 * maxUnread: errAborted} {
		synctest.Test(t, func(t *testing.T) {
			_, conn, in := upgrade(t, sized(new(atomic.Int64)))
			c := NewClient(conn, in)
			unread, err := c.Post(t.Context(), noHeader, []byte(strconv.Itoa(size)))
			if err != nil {
				t.Fatal(err)
			}
			defer unread.Close()
			synctest.Wait()
			if err := <-ask(t.Context(), c, 2*maxUnread); err != nil {
				t.Errorf("beside %d unread bytes: %v", size, err)
			}
			<-time.After(time.Hour)
			if _, err := io.ReadAll(unread); !errors.Is(err, want) {
				t.Errorf("the response of %d bytes ended with %v, want %v", size, err, want)
			}
		})
	}
}

func TestNoCallWaitsForTheReaderOfAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, conn, in := upgrade(t, sized(new(atomic.Int64)))
		c := NewClient(conn, in)
		unread, err := c.Post(t.Context(), noHeader, []byte(strconv.Itoa(2*maxUnread)))
		if err != nil {
			t.Fatal(err)
		}
		defer unread.Close()
		synctest.Wait()
		start := time.Now()
		if err := errors.Join(<-ask(t.Context(), c, 10), <-ask(t.Context(), c, 2*maxUnread)); err != nil {
			t.Error(err)
		}
		if waited := time.Since(start); waited > 0 {
			t.Errorf("the other calls have waited for %v", waited)
		}
		if rest, err := io.ReadAll(unread); err != nil || len(rest) != 2*maxUnread {
			t.Errorf("the response that was read late has %d bytes (%v)", len(rest), err)
		}
	})
}

func TestAReaderThatIsSlowLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, conn, in := upgrade(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 2*maxUnread)) })
		resp, err := NewClient(conn, in).Post(t.Context(), noHeader, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Close()
		for range 2 * maxUnread / maxPart {
			if _, err := io.CopyN(io.Discard, resp, maxPart); err != nil {
				t.Fatal(err)
			}
			<-time.After(writeTimeout - time.Second)
		}
	})
}

func TestAReaderThatTakesAStepInTimeIsNotCutOff(t *testing.T) {
	const message = 8 << 10
	for step, want := range map[int]error{readStep: nil, readStep / 4: errAborted} {
		synctest.Test(t, func(t *testing.T) {
			_, conn, in := upgrade(t, func(w http.ResponseWriter, _ *http.Request) {
				for range 2 * maxUnread / message {
					_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writeTimeout))
					_, _ = w.Write(make([]byte, message))
				}
			})
			resp, err := NewClient(conn, in).Post(t.Context(), noHeader, nil)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Close()
			for left := 2 * maxUnread; left > 0 && err == nil; left -= step {
				_, err = io.CopyN(io.Discard, resp, int64(step))
				<-time.After(writeTimeout - time.Second)
			}
			if !errors.Is(err, want) {
				t.Errorf("in steps of %d bytes the response ended with %v, want %v", step, err, want)
			}
		})
	}
}

// The server may have gone, and a write would then make the kernel drop the answers that are still on their way.
func TestReadingWithinAWindowWritesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, conn, in := upgrade(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = w.Write(make([]byte, maxUnread-maxPart))
			<-r.Context().Done()
		})
		c := NewClient(conn, in)
		resp, err := c.Post(t.Context(), noHeader, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Close()
		if _, err := io.CopyN(io.Discard, resp, maxUnread-maxPart); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		if extra := c.sent.count.Load() - int64(request(1).size()); extra != 0 {
			t.Errorf("%d bytes were written after the request", extra)
		}
	})
}

func TestAServerThatOverrunsAWindowIsDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		go func() {
			_, _ = readFrame(bufio.NewReader(theirs), maxRequest)
			head := responseHead{status: http.StatusOK, length: -1}.appendTo(nil)
			for range 2 * maxUnread / maxPart {
				_, _ = theirs.Write(encode(frame{kind: kindPart, id: 1, head: head, body: make([]byte, maxPart)}))
			}
		}()
		resp, err := NewClient(ours, bufio.NewReader(ours)).Post(t.Context(), noHeader, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Close()
		synctest.Wait()
		if kept, err := io.ReadAll(resp); !errors.Is(err, errProtocol) || len(kept) > maxUnread+maxPart {
			t.Errorf("%d bytes were kept, and the error is %v", len(kept), err)
		}
	})
}

func TestClosingEndsTheWaitForAWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended := make(chan error, 1)
		_, conn, in := upgrade(t, func(w http.ResponseWriter, _ *http.Request) {
			_, err := w.Write(make([]byte, 2*maxUnread))
			ended <- err
		})
		resp, err := NewClient(conn, in).Post(t.Context(), noHeader, nil)
		if err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
		resp.Close()
		if err := <-ended; !errors.Is(err, context.Canceled) {
			t.Errorf("the write ended with %v", err)
		}
	})
}

// The reader of a stream may be stuck in passing a message on, while the agent cancels its call.
func TestGivingUpDoesNotWaitForTheReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := make(chan context.Context, 1)
		_, conn, in := upgrade(t, func(w http.ResponseWriter, r *http.Request) {
			began <- r.Context()
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		})
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		resp, err := NewClient(conn, in).Post(ctx, noHeader, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Close()
		served := <-began
		cancel()
		synctest.Wait()
		if served.Err() == nil {
			t.Error("the handler's request goes on")
		}
		if _, err := io.ReadAll(resp); !errors.Is(err, context.Canceled) {
			t.Errorf("the response ended with %v", err)
		}
	})
}

// A cutConn takes so many bytes, and no more.
type cutConn struct {
	net.Conn
	left int
}

func (c *cutConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p[:min(len(p), c.left)])
	c.left -= n
	if c.left == 0 {
		return n, errors.Join(os.ErrClosed, c.Close())
	}
	return n, err
}

func TestOnlyARequestThatLeftWholeMayHaveBeenServed(t *testing.T) {
	whole := request(1).size()
	for _, taken := range []int{1, whole - 1, whole} {
		ours, theirs := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, theirs) }()
		_, err := post(t.Context(), NewClient(&cutConn{Conn: ours, left: taken}, bufio.NewReader(ours)), "")
		if err == nil || errors.Is(err, ErrTooLate) != (taken < whole) {
			t.Errorf("after %d of %d bytes the error is %v", taken, whole, err)
		}
	}
}

func TestAnIdleConnectionIsEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, release := make(chan context.Context, 1), make(chan struct{})
		_, conn, in := upgrade(t, holding(began, release))
		c := NewClient(conn, in)
		done := hold(t.Context(), c)
		<-time.After(3*idleTimeout + time.Second)
		close(release)
		if err := <-done; err != nil {
			t.Error(err)
		}
		<-time.After(idleTimeout - time.Second)
		if c.Retired() {
			t.Error("the connection was ended early")
		}
		<-time.After(2 * time.Second)
		if !c.Retired() {
			t.Error("the connection is kept")
		}
	})
}

// A write to a closed socket would make the kernel drop the answers that are still on their way.
func TestAfterItsByeTheServerReadsOnForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, conn, in := upgrade(t, func(http.ResponseWriter, *http.Request) { t.Error("a late request was served") })
		go s.Shutdown(t.Context())
		if f, err := readFrame(in, 0); err != nil || f.kind != kindBye {
			t.Fatalf("got a frame of kind %d (%v)", f.kind, err)
		}
		synctest.Wait()
		if _, err := conn.Write(encode(request(1))); err != nil {
			t.Error(err)
		}
		var rest bytes.Buffer
		if _, err := rest.ReadFrom(in); err != nil || rest.Len() > 0 {
			t.Errorf("got %q (%v), want the connection's end", rest.Bytes(), err)
		}
	})
}

func TestAHolderHasOnlyItsShareOfConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewServer(slog.New(slog.DiscardHandler))
		defer s.Close()
		var last net.Conn
		open := func(holder string) bool {
			ours, theirs := net.Pipe()
			upgraded := s.Upgrade(hijackable{conn: theirs}, httptest.NewRequest(http.MethodGet, "/mcp", nil), holder, http.NotFoundHandler())
			if upgraded {
				last = ours
			}
			return upgraded
		}
		for i := range maxConns + 1 {
			if got := open("a"); got != (i < maxConns) {
				t.Errorf("connection %d was upgraded: %v", i+1, got)
			}
		}
		last.Close()
		synctest.Wait()
		if !open("a") || !open("b") {
			t.Error("a connection within its holder's share was refused")
		}
	})
}
