//go:build interop

package bench

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/internal/testing/poll"
	"github.com/mcplace/mcplace/lease"
)

var sizes = flag.String("sessions", "1000,10000", "the numbers of sessions for BenchmarkScale")

// A busy is a sidecar whose every session has an environment, an open stream and seven
// instances: a shared program and an HTTP connection of its own, both running, and five
// programs on its environment that wait for a call. Every 200th session has called one.
type busy struct {
	*sidecar
	b        *testing.B
	url      string // of the HTTP server
	sessions int
	caller   client // of the shared program, which no change here concerns
}

// config has one of the programs in a given revision.
func (s *busy) config(revision int) string {
	self := must(os.Executable())
	text := fmt.Sprintf(`{"mcpServers": {"shared": {"command": %q, "args": ["server"], "shared": true}, "web": {"url": %q, "shared": false, "protocol": "modern"}`, self, s.url)
	for i := range 4 {
		text += fmt.Sprintf(`, "p%d": {"command": %q, "args": ["server"], "start": "call"}`, i, self)
	}
	return text + fmt.Sprintf(`, "edited": {"command": %q, "args": ["server", "%d"], "start": "call"}}}`, self, revision)
}

func boxes(n int) string {
	envs := make([]string, n)
	for i := range envs {
		envs[i] = fmt.Sprintf(`"box%d": {"type": "exec", "command": ["env", "BOX=%d"]}`, i, i)
	}
	return "{" + strings.Join(envs, ",\n") + "}"
}

func startBusy(b *testing.B, binary string, sessions int) *busy {
	s := &busy{b: b, sessions: sessions}
	s.url = listening(b, func(port string) *exec.Cmd { return exec.Command(os.Args[0], "relay", "127.0.0.1:"+port, "modern") })
	s.sidecar = serve(b, binary, s.config(0), boxes(sessions))
	for i := range sessions {
		url, token := s.lease(b, fmt.Sprint("session-", i), lease.Site{Location: lease.Location{Env: fmt.Sprint("box", i), Cwd: "/"}})
		p := newPoster(b, url, token)
		must(p.post(hello))
		must(p.post(initialized))
		if i%200 == 0 {
			answer, err := p.post(request(1, "p0__text", small, ""))
			must(0, check(answer, small, err))
		}
		req := must(http.NewRequestWithContext(b.Context(), http.MethodGet, url, nil))
		req.Header = p.header
		stream := must(p.http.RoundTrip(req)) //nolint:bodyclose // the context ends it
		if stream.StatusCode != http.StatusOK {
			b.Fatalf("the stream: %s", stream.Status)
		}
		go func() { _, _ = io.Copy(io.Discard, stream.Body) }()
	}
	url, token := s.lease(b, "caller", lease.Site{Location: lease.Location{Env: lease.Host, Cwd: "/"}})
	s.caller = streamable(b, url, token, "shared__text", false)
	s.await("all connections are ready", func() bool { return s.total("/v1/instances?limit=1&server=web&state=ready") == sessions+1 })
	s.await("every environment is probed", func() bool {
		var page api.EnvList
		for more := true; more; more = page.Next != "" {
			page = must(api.Do[api.EnvList](b.Context(), s.Client, "GET /v1/envs", api.EnvFilter{Paging: api.Paging{After: page.Next}}))
			if slices.ContainsFunc(page.Envs, func(e api.Env) bool { return !e.Probed }) {
				return false
			}
		}
		return true
	})
	s.quiet(0.2)
	return s
}

func (s *busy) await(what string, done func() bool) {
	poll.Eventually(s.b, 20*time.Millisecond, what, done)
}

func (s *busy) total(path string) int {
	return must(api.Do[api.Page](s.b.Context(), s.Client, "GET "+path, struct{}{})).Total
}

// cpu returns the processor time that the sidecar's threads have had.
func (s *busy) cpu() (sum time.Duration) {
	for _, task := range must(os.ReadDir(fmt.Sprintf("/proc/%d/task", s.pid))) {
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%s/schedstat", s.pid, task.Name())); err == nil {
			sum += time.Duration(must(strconv.Atoi(strings.Fields(string(stat))[0])))
		}
	}
	return sum
}

// quiet waits until the sidecar uses less than a share of a core.
func (s *busy) quiet(share float64) {
	s.await("the sidecar is quiet", func() bool {
		before := s.cpu()
		<-time.After(200 * time.Millisecond)
		return (s.cpu() - before).Seconds() < share*0.2
	})
}

// during returns the times of the calls, a millisecond apart, that one client makes while f runs.
func (s *busy) during(f func()) (times []time.Duration) {
	stop, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for {
			before := time.Now()
			if err := s.caller(small); err != nil {
				s.b.Error(err)
			}
			times = append(times, time.Since(before))
			select {
			case <-stop:
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	f()
	close(stop)
	<-done
	return times
}

func (s *busy) save(flag, text string) {
	path := s.flags[slices.Index(s.flags, flag)+1]
	must(0, os.WriteFile(path+".new", []byte(text), 0o600))
	must(0, os.Rename(path+".new", path))
}

// changes makes a change ten times, each after a time of rest, and describes the
// calls from each save until the change is applied and the sidecar quiet again.
func (s *busy) changes(change func(round int)) string {
	var atRest, meanwhile []time.Duration
	var applied []float64
	for round := 1; round <= 10; round++ {
		idle := s.cpu()
		atRest = append(atRest, s.during(func() { <-time.After(time.Second) })...)
		shareAtRest := (s.cpu() - idle).Seconds() // the calls themselves take that
		meanwhile = append(meanwhile, s.during(func() {
			before := time.Now()
			change(round)
			applied = append(applied, time.Since(before).Seconds())
			s.quiet(shareAtRest + 0.1)
		})...)
	}
	p99 := func(times []time.Duration) float64 {
		slices.Sort(times)
		return times[len(times)*99/100].Seconds() * 1000
	}
	return fmt.Sprintf("in %.2f s; p99 %.1f ms (%.1f× %.1f ms), longest %.0f ms", median(applied), p99(meanwhile), p99(meanwhile)/p99(atRest), p99(atRest), slices.Max(meanwhile).Seconds()*1000)
}

// request makes one of the operator's, and reads its answer.
func (s *busy) request(method, path, body string) {
	req := must(http.NewRequestWithContext(s.b.Context(), method, s.URL+path, strings.NewReader(body)))
	req.Header.Set("Authorization", "Bearer "+s.Token.Reveal())
	resp := must(http.DefaultClient.Do(req)) //nolint:bodyclose // the linter does not see through must
	must(io.Copy(io.Discard, resp.Body))
	if must(0, resp.Body.Close()); resp.StatusCode != http.StatusOK {
		s.b.Fatalf("%s %s: %s", method, path, resp.Status)
	}
}

// get returns the median time of a request.
func (s *busy) get(path string) string {
	var times []float64
	for range 51 {
		before := time.Now()
		s.request(http.MethodGet, path, "")
		times = append(times, time.Since(before).Seconds()*1000)
	}
	return fmt.Sprintf("%.1f ms", median(times))
}

// BenchmarkScale prints the figures of docs/performance.md for a sidecar with many sessions.
func BenchmarkScale(b *testing.B) {
	binary := build(b)
	for size := range strings.SplitSeq(*sizes, ",") {
		b.Run(size, func(b *testing.B) {
			s := startBusy(b, binary, must(strconv.Atoi(size)))
			for b.Loop() {
				fmt.Printf("\n| Sessions | %d |\n| Resident memory | %.0f MB |\n", s.sessions, statusKB(s.pid, "VmRSS")*1024/1e6)
				for _, path := range []string{"/v1/instances?limit=1", "/v1/sessions?limit=1", "/v1/envs?limit=1", "/metrics"} {
					fmt.Printf("| %s | %s |\n", path, s.get(path))
				}
				fmt.Printf("| An environment is added or removed by the API | %s |\n", s.changes(func(round int) {
					if round%2 == 1 {
						s.request(http.MethodPut, "/v1/envs/added", `{"type": "exec", "command": ["env"]}`)
					} else {
						s.request(http.MethodDelete, "/v1/envs/added", "")
					}
				}))
				files := []string{boxes(s.sessions), boxes(s.sessions + 1)}
				fmt.Printf("| The same in envs.json | %s |\n", s.changes(func(round int) {
					s.save("--envs", files[round%2])
					s.await("the fleet has changed", func() bool { return s.total("/v1/envs?limit=1") == s.sessions+round%2 })
				}))
				fmt.Printf("| A server of every session is edited | %s |\n", s.changes(func(round int) {
					last := func() []api.Instance {
						path := "GET /v1/instances?server=edited&session=session-" + strings.Repeat("9", len(size)-1) // the last by name
						return must(api.Do[api.InstanceList](b.Context(), s.Client, path, struct{}{})).Instances
					}
					before := last()[0].ID
					s.save("--config", s.config(round))
					s.await("the edit is applied", func() bool {
						return slices.ContainsFunc(last(), func(in api.Instance) bool { return in.ID != before })
					})
				}))
			}
		})
	}
}
