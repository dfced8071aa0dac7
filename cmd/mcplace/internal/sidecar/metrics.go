package sidecar

import (
	"cmp"
	"net/http"
	"regexp"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/mcpadapter"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// Every label's values come from a fixed set or from the owner's files, so no
// session, project or server can make the series grow.
var (
	instancesDesc = prometheus.NewDesc("mcplace_instances", "Instances by server and state.", []string{"server", "state"}, nil)
	sessionsDesc  = prometheus.NewDesc("mcplace_sessions", "Live sessions on this node.", nil, nil)
	inFlightDesc  = prometheus.NewDesc("mcplace_calls_in_flight", "Calls that hold an instance now.", nil, nil)
	openDesc      = prometheus.NewDesc("mcplace_calls_open", "Calls through this node that have not ended, also those that wait for a start or are forwarded.", nil, nil)
	onlineDesc    = prometheus.NewDesc("mcplace_env_online", "1 if this environment of envs.json is online.", []string{"env"}, nil)
	addedDesc     = prometheus.NewDesc("mcplace_envs_added", "Environments that were added through the HTTP API, by state.", []string{"state"}, nil)
	problemsDesc  = prometheus.NewDesc("mcplace_config_errors", "Errors in mcp.json and envs.json as they are saved now.", nil, nil)
	droppedDesc   = prometheus.NewDesc("mcplace_history_dropped_total", "Calls that could not be put on record.", nil, nil)
	proposedDesc  = prometheus.NewDesc("mcplace_tools_proposed", "Tools that await approval.", nil, nil)
)

// metrics counts calls as they end, and reads all else from the sidecar at each scrape.
type metrics struct {
	sidecar  *sidecar
	calls    *prometheus.CounterVec
	duration *prometheus.HistogramVec
	// open counts the calls that have begun and not ended.
	open atomic.Int64
}

func newMetrics(s *sidecar) *metrics {
	return &metrics{
		sidecar: s,
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "mcplace_calls_total", Help: "Requests routed to a server, by outcome: ok, tool-error, or how far a failed one got.",
		}, []string{"server", "method", "outcome"}),
		duration: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "mcplace_call_duration_seconds", Help: "Time of a routed request, with any wait for a start.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
		}, []string{"server"}),
	}
}

func (m *metrics) observe(c mcpadapter.Call) {
	server := serverLabel(c.Slot)
	outcome := cmp.Or(api.CallOutcome(c.Failure), api.CallOK)
	if c.ToolError {
		outcome = api.CallToolError
	}
	m.calls.WithLabelValues(server, c.Method, string(outcome)).Inc()
	m.duration.WithLabelValues(server).Observe(c.Duration.Seconds())
}

// serverLabel leaves out the names that projects choose, of which there may be any number.
func serverLabel(slot placement.Slot) string {
	if slot.Source == placement.SourceProject {
		return "(project)"
	}
	return slot.Server
}

// handler builds the registry at the first scrape: most sidecars never get one.
func (m *metrics) handler() http.Handler {
	build := sync.OnceValue(m.build)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { build().ServeHTTP(w, r) })
}

func (m *metrics) build() http.Handler {
	registry := prometheus.NewRegistry()
	liveHeap := collectors.WithGoCollectorRuntimeMetrics(collectors.GoRuntimeMetricsRule{Matcher: regexp.MustCompile(`^/gc/heap/live:bytes$`)})
	registry.MustRegister(m, m.calls, m.duration, collectors.NewGoCollector(liveHeap), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(usageMetrics{m.sidecar})
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true})
}

func (*metrics) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{instancesDesc, sessionsDesc, inFlightDesc, openDesc, onlineDesc, addedDesc, problemsDesc, proposedDesc, droppedDesc} {
		out <- d
	}
}

func (m *metrics) Collect(out chan<- prometheus.Metric) {
	s := m.sidecar
	gauge := func(d *prometheus.Desc, n int, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(n), labels...)
	}
	type series struct{ server, state string }
	counts := map[series]int{}
	for group, n := range s.inventory.Groups() {
		server := serverLabel(placement.Slot{Source: group.Source, Server: group.Server})
		for _, state := range api.States { // a state that no instance is in shows as 0
			counts[series{server, string(state)}] += n * boolToInt(group.State == state)
		}
	}
	for labels, n := range counts {
		gauge(instancesDesc, n, labels.server, labels.state)
	}
	file, added := s.added.Sources()
	for _, env := range file {
		st, _ := s.loop.Env(env.Name)
		gauge(onlineDesc, boolToInt(st.Err == nil), env.Name)
	}
	addedOffline := 0
	for _, name := range s.loop.OfflineEnvs() {
		addedOffline += boolToInt(s.added.Has(name))
	}
	gauge(addedDesc, max(added-addedOffline, 0), "online") // one may have come meanwhile
	gauge(addedDesc, addedOffline, "offline")
	problems := 0
	for _, p := range s.problems() {
		problems += boolToInt(p.Severity == config.SeverityError)
	}
	proposed := 0
	needsApproval := func(_ string, mode config.Approval) bool { return mode != config.ApprovalAuto }
	for _, t := range s.adapter.ToolsOf(needsApproval) {
		proposed += boolToInt(t.State == mcpadapter.ToolProposed)
	}
	_, sessions := s.inventory.Sessions(lease.Location{}, "", 1)
	gauge(inFlightDesc, s.loop.Calls())
	gauge(openDesc, int(m.open.Load()))
	gauge(sessionsDesc, sessions)
	gauge(problemsDesc, problems)
	gauge(proposedDesc, proposed)
	out <- prometheus.MustNewConstMetric(droppedDesc, prometheus.CounterValue, float64(s.history.Dropped()))
}

func boolToInt(b bool) int {
	if b {
		return 1
	}
	return 0
}
