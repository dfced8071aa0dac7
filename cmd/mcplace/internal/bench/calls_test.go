//go:build interop

package bench

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcplace/mcplace/internal/testing/sshtest"
	"github.com/mcplace/mcplace/internal/testing/testserver"
	"github.com/mcplace/mcplace/lease"
)

var (
	rounds = flag.Int("rounds", 21, "how many times each gateway is measured")
	only   = flag.String("only", "", "measure only the gateways that match this regular expression")
)

const (
	small, large = 100, 1_000_000
	crowd        = 16
	// span is how long one measurement lasts.
	span = 150 * time.Millisecond
)

// A gateway's start returns a function that connects one more client to it.
type gateway struct {
	name  string
	start func() func() client
}

func gateways(b *testing.B) []gateway {
	self, binary := must(os.Executable()), build(b)
	// Tokens are always on. This adds policy, and secrets to scrub.
	config := func(era string) string {
		return fmt.Sprintf(`{"mcpServers": {"s": {"command": %q, "args": ["server", %q], "approval": "pin", "excludeTools": ["drop_*"],
			"env": {"API_TOKEN": "tok-4f9a8b7c6d5e4f3a2b1c", "DB_PASSWORD": "correct/horse+battery"}}}}`, self, era)
	}
	mcplace := func(clientEra, serverEra, env string) func() func() client {
		return func() func() client {
			envs := ""
			if env != lease.Host {
				envs = sshtest.JSON(sshtest.OpenSSH(b, sshtest.Self, sshtest.Options{}).Env(env))
			}
			url, token := serve(b, binary, config(serverEra), envs).lease(b, "s1", lease.Site{Location: lease.Location{Env: env, Cwd: "/"}})
			return func() client { return streamable(b, url, token, "s__text", clientEra == "modern") }
		}
	}
	baseline := func(role, era string) func() func() client {
		return func() func() client {
			url := listening(b, func(port string) *exec.Cmd { return exec.Command(self, role, "127.0.0.1:"+port, era) })
			return func() client { return streamable(b, url, "", "text", era == "modern") }
		}
	}
	return []gateway{
		{"Byte relay (the limit)", baseline("relay", "legacy")},
		{"mcplace", mcplace("legacy", "legacy", lease.Host)},
		{"mcplace, with no record of calls", func() func() client {
			s := serve(b, binary, strings.Replace(config("legacy"), "{", `{"history": false, `, 1), "")
			url, token := s.lease(b, "s1", lease.Site{Location: lease.Location{Env: lease.Host, Cwd: "/"}})
			return func() client { return streamable(b, url, token, "s__text", false) }
		}},
		{"mcplace, server over SSH", mcplace("legacy", "legacy", "ssh")},
		{"mcplace connect, over stdio", func() func() client {
			cmd := exec.Command(binary, append([]string{"connect"}, serve(b, binary, config("legacy"), "").flags...)...)
			in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
			launch(b, cmd)
			return stdio(in, out, "s__text")
		}},
		{"Plain go-sdk gateway", baseline("plain", "legacy")},
		{"mcp-hub 4.2.1", func() func() client {
			file := write(b, "hub.json", fmt.Sprintf(`{"mcpServers": {"s": {"command": %q, "args": ["server"]}}}`, self))
			url := listening(b, func(port string) *exec.Cmd { return peer(b, "mcp-hub", "--port", port, "--config", file) })
			testserver.Eventually(b, "mcp-hub is ready", func() bool {
				resp, err := http.Get(url + "/api/health")
				if err != nil {
					return false
				}
				defer resp.Body.Close()
				return bytes.Contains(must(io.ReadAll(resp.Body)), []byte(`"state":"ready"`))
			})
			return func() client { return legacySSE(b, url+"/mcp", "s__text") }
		}},
		{"supergateway 4.0.0", func() func() client {
			url := listening(b, func(port string) *exec.Cmd {
				return peer(b, "supergateway", "--stdio", self+" server", "--outputTransport", "streamableHttp", "--stateful", "--logLevel", "none", "--port", port)
			})
			return func() client { return streamable(b, url+"/mcp", "", "text", false) }
		}},
		{"Byte relay, modern era", baseline("relay", "modern")},
		{"mcplace, modern era", mcplace("modern", "modern", lease.Host)},
		{"mcplace, modern client, legacy server", mcplace("modern", "legacy", lease.Host)},
	}
}

// peer returns an npm gateway. They listen on every address, and one fetches a catalog.
func peer(b *testing.B, name string, args ...string) *exec.Cmd {
	if slices.ContainsFunc(must(net.Interfaces()), func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 }) {
		b.Fatalf("%s needs a network namespace with only loopback: use .ci/bench", name)
	}
	return exec.Command(filepath.Join(os.Getenv("MCPLACE_TEST_PEERS"), "node_modules/.bin", name), args...)
}

// listening launches a program on a free port, and returns its URL once it listens.
func listening(b *testing.B, command func(port string) *exec.Cmd) string {
	free := must(net.Listen("tcp", "127.0.0.1:0"))
	address := free.Addr().String()
	_ = free.Close()
	_, port, _ := net.SplitHostPort(address)
	launch(b, command(port))
	testserver.Eventually(b, "it listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "http://" + address
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// ratio compares two gateways round by round, since the machine's speed drifts.
func ratio(values, base []float64) float64 {
	ratios := make([]float64, len(values))
	for i := range values {
		ratios[i] = values[i] / base[i]
	}
	return median(ratios)
}

// latency returns the median time of one client's calls, in milliseconds.
func latency(b *testing.B, call client, size int) float64 {
	var times []float64
	for begun := time.Now(); time.Since(begun) < span || len(times) < 5; {
		before := time.Now()
		if err := call(size); err != nil {
			b.Fatal(err)
		}
		times = append(times, time.Since(before).Seconds()*1000)
	}
	return median(times)
}

// rate returns the calls a second of clients that each call as fast as they can.
func rate(b *testing.B, clients []client) float64 {
	var calls atomic.Int64
	var wg sync.WaitGroup
	begun := time.Now()
	for _, call := range clients {
		wg.Go(func() {
			for ; time.Since(begun) < span; calls.Add(1) {
				if err := call(small); err != nil {
					b.Error(err)
					return
				}
			}
		})
	}
	wg.Wait()
	return float64(calls.Load()) / time.Since(begun).Seconds()
}

// BenchmarkCalls prints the table of docs/performance.md. Each round measures
// every gateway in turn, so that a slow moment of the machine hits all alike.
func BenchmarkCalls(b *testing.B) {
	type row struct {
		name               string
		clients            []client
		small, large, rate []float64
	}
	var rows []*row
	for _, g := range gateways(b) {
		if !regexp.MustCompile(*only).MatchString(g.name) {
			continue
		}
		r, connect := &row{name: g.name}, g.start()
		for range crowd {
			r.clients = append(r.clients, connect())
		}
		rows = append(rows, r)
	}
	for b.Loop() {
		for range *rounds {
			for _, r := range rows {
				rate(b, r.clients) // to warm up: a gateway that has been idle may have given its memory back
				r.small = append(r.small, latency(b, r.clients[0], small))
				r.rate = append(r.rate, rate(b, r.clients))
				r.large = append(r.large, latency(b, r.clients[0], large))
			}
		}
	}
	fmt.Println("\n| Gateway | Calls a second, 16 clients | Median, 100 B | Median, 1 MB |\n|---|---|---|---|")
	limit := rows[0]
	for _, r := range rows {
		if strings.HasPrefix(r.name, "Byte relay") { // ratios are to the relay above
			limit = r
		}
		fmt.Printf("| %s | %.0f (%.2f×) | %.3f ms (%.2f×) | %.1f ms (%.1f×) |\n", r.name, median(r.rate), ratio(r.rate, limit.rate),
			median(r.small), ratio(r.small, limit.small), median(r.large), ratio(r.large, limit.large))
	}
}
