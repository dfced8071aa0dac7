// Package sidecar is mcplace serve: an [mcplace.Runtime] behind an HTTP API,
// with a state directory and a watched config.
package sidecar

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/mcplace/mcplace"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/mux"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/paths"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/addedenvs"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/attachment"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/auth"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/cluster"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/history"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/inventory"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/operator"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/otlp"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/statedir"
	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/internal/mcp/origin"
	"github.com/mcplace/mcplace/internal/taskgroup"
	"github.com/mcplace/mcplace/internal/threads"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/lease/secret"
	"github.com/mcplace/mcplace/mcpadapter"
	"github.com/mcplace/mcplace/placement/reconcile"
)

const (
	// drainTimeout is how long calls in flight may go on after the signal to stop.
	drainTimeout = 5 * time.Second
	// stopTimeout is how long programs then have before they are killed.
	stopTimeout = 15 * time.Second
)

// Options are the flags of mcplace serve.
type Options struct {
	paths.Paths
	// Listen is a TCP address. Port 0 takes the port of the last run if it is free.
	Listen string
	// Advertise is the URL that others reach this sidecar at, if not its listening address.
	Advertise       string
	TLSCert, TLSKey string
	// Store, if set, is the address of the etcd that makes this sidecar one of a cluster.
	Store secret.Value
	// TLSCA is a file of the authorities to trust for other nodes, in place of the system's.
	TLSCA string
	// StartedBy describes the command that started this sidecar on demand, if one did.
	StartedBy string
	// Node names this sidecar. Empty means the machine's name.
	Node   string
	Logger *slog.Logger
}

// A sidecar is one running mcplace serve. Run sets its fields before it serves
// and none changes afterwards, so it needs no lock.
type sidecar struct {
	opts    Options
	log     *slog.Logger
	url     string // as advertised; empty if it listens on every address
	started time.Time
	closers []func() error // Run calls them last to first
	// serving ends when the sidecar begins to stop.
	serving context.Context
	// stop ends serving. The first cause counts.
	stop context.CancelCauseFunc

	state     *state
	tokens    auth.Tokens
	files     *files
	added     *addedenvs.Registry
	metrics   *metrics
	traces    otlp.Exporter
	history   *history.Recorder
	store     lease.Store
	runtime   *mcplace.Runtime // loop and adapter are its parts
	loop      *reconcile.Loop[*connect.Conn]
	inventory *inventory.Inventory
	adapter   *mcpadapter.Adapter
	op        *operator.Operator
	// handler serves every request, whether it has come over HTTP or through mux.
	handler http.Handler
	mux     *mux.Server
	// attachments stands between store and loop.
	attachments *attachment.Keeper
	// scope answers for instances and sessions: it is op, or in a cluster asks every node.
	scope operator.Scope
	// cluster is nil for a single sidecar.
	cluster *cluster.Node
}

// Run serves until ctx ends or an operator says so, and then stops every instance.
// After an order to restart, the error is a [*RestartError].
func Run(ctx context.Context, opts Options) (err error) {
	if opts.Node == "" {
		opts.Node, _ = os.Hostname()
	}
	threads.ReserveOnce() // now, since others may reach the limit before any program starts
	s := &sidecar{opts: opts, log: opts.Logger, started: time.Now()}
	defer func() {
		for _, closer := range slices.Backward(s.closers) {
			err = errors.Join(err, closer())
		}
	}()
	s.state, err = openState(ctx, opts.State)
	if err != nil {
		return err
	}
	s.onClose(s.state.close)
	s.files, err = loadFiles(opts.Paths, s.log)
	if err != nil {
		return err
	}
	listener, err := s.listen(ctx)
	if err != nil {
		return err
	}
	defer listener.Close()
	ctx, s.stop = context.WithCancelCause(ctx)
	defer s.stop(nil)
	s.serving = ctx
	if err := s.joinCluster(ctx, func() { s.stop(nil) }); err != nil {
		return err
	}
	if err := s.assemble(ctx); err != nil {
		return err
	}
	if err := s.serve(ctx, listener); err != nil {
		return err
	}
	if restart, ok := errors.AsType[*RestartError](context.Cause(ctx)); ok {
		return restart
	}
	return nil
}

func (s *sidecar) onClose(f func() error) { s.closers = append(s.closers, f) }

// assemble embeds the library as any other program does.
func (s *sidecar) assemble(ctx context.Context) error {
	var stops, approvals mcpadapter.Storage
	if s.cluster == nil {
		s.store = s.state.leases
		s.tokens = auth.New(s.state.key)
		stops = s.state.db.Bucket("stops")
		approvals = s.state.db.Bucket("approvals")
	} else {
		s.store = s.cluster.Store()
		s.tokens = auth.New(s.cluster.TokenKey())
		stops = s.cluster.Stops()
		approvals = s.cluster.Approvals()
	}
	stopped, err := operator.Stopped(ctx, stops)
	if err != nil {
		return err
	}
	s.metrics = newMetrics(s)
	s.openHistory()
	s.added, err = s.openAddedEnvs(ctx)
	if err != nil {
		return err
	}

	s.attachments = attachment.New(ctx, s.store, s.log)
	s.inventory = inventory.New()
	opts := mcplace.Options{
		Config: s.files.config,
		Envs:   s.added.Beside(s.files.envs),
		Store:  s.attachments,
		Logger: s.log,
		Connect: connect.Options{
			PreferSessionEnviron: s.opts.StartedBy != "",

			LockFile: filepath.Join(s.opts.State, statedir.ProgramsLock),
			TokenDir: s.opts.Tokens(),

			SandboxDir:   filepath.Join(s.opts.State, statedir.Sandboxes),
			PrivatePaths: []string{s.opts.State, s.opts.Config, s.opts.Envs, s.opts.TLSKey},
		},
		Loop: reconcile.Options{Stopped: stopped, OnEvent: s.inventory.Observe},
		Adapter: mcpadapter.Options{
			Approvals: approvals,
			Catalogs:  s.state.db.Bucket("catalogs"),
			OnCall:    s.countCall,
			Observers: []mcpadapter.Interceptor{s.observeCall},
		},
	}
	if s.cluster != nil {
		opts.WrapDriver = s.cluster.Driver
	}
	s.traces = otlp.Start(ctx, s.opts.Node, s.log)
	s.onClose(s.traces.Close) // so after the runtime's last span has ended
	opts.TracerProvider = s.traces.Provider
	s.runtime, err = mcplace.New(ctx, opts)
	if err != nil {
		return err
	}
	s.onClose(func() error {
		ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
		defer cancel()
		return s.runtime.Close(ctx)
	})
	s.loop = s.runtime.Loop()
	s.adapter = s.runtime.Adapter()
	s.inventory.Follow(s.loop.View)
	s.added.Attach(s.loop)
	s.op = &operator.Operator{
		Node:      s.opts.Node,
		Store:     s.store,
		Loop:      s.loop,
		Inventory: s.inventory,
		Connector: s.runtime.Connector(),
		Adapter:   s.adapter,
		Stops:     stops,
		Added:     s.added,
		History:   s.history,
	}
	s.scope = s.op
	if s.cluster != nil {
		s.cluster.Attach(s.op)
		s.scope = s.cluster.Scope()
	}
	return nil
}

// listen opens the listener, with TLS if that was asked for, and sets s.url.
func (s *sidecar) listen(ctx context.Context) (net.Listener, error) {
	address := cmp.Or(s.opts.Listen, "127.0.0.1:0")
	listener, err := s.bind(ctx, address)
	if err != nil {
		return nil, err
	}
	bound := listener.Addr().(*net.TCPAddr)
	if err := s.state.setLastPort(ctx, bound.Port); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	if s.opts.TLSCert != "" {
		cert, err := tls.LoadX509KeyPair(s.opts.TLSCert, s.opts.TLSKey)
		if err != nil {
			return nil, errors.Join(err, listener.Close())
		}
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{cert}})
	} else if !origin.IsLoopback(bound.String()) {
		s.log.Warn("tokens cross the network in the clear: give --tls-cert and --tls-key", "listen", address)
	}
	s.url = s.opts.Advertise
	if s.url == "" && !bound.IP.IsUnspecified() {
		s.url = s.scheme() + bound.String()
	}
	return listener, nil
}

// bind keeps the port of the last run where it may choose, since sessions' URLs hold it.
func (s *sidecar) bind(ctx context.Context, address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("--listen needs HOST:PORT: %w", err)
	}
	if last := s.state.lastPort(ctx); port == "0" && last != "" {
		listener, err := net.Listen("tcp", net.JoinHostPort(host, last))
		if err == nil {
			return listener, nil
		}
		s.log.Warn("the port of the last run is taken, so sessions must ask for their URLs again", "port", last)
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another --listen", err)
	}
	return listener, nil
}

func (s *sidecar) scheme() string {
	if s.opts.TLSCert != "" {
		return "https://"
	}
	return "http://"
}

// serve answers requests until ctx ends, the listener fails or the state directory is lost. It writes
// endpoint.json last, so whoever reads that finds a sidecar that has placed the stored leases.
func (s *sidecar) serve(ctx context.Context, listener net.Listener) error {
	s.handler = s.routes(ctx)
	s.mux = mux.NewServer(s.log)
	server := &http.Server{
		Handler:           s.handler,
		ConnContext:       withLastLease,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       10 * time.Minute,
		MaxHeaderBytes:    256 << 10,
		ErrorLog:          slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	ctx, stop := context.WithCancelCause(ctx)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer s.mux.Close()
	defer server.Close()
	defer stop(nil)
	var serveErr error
	wg.Go(func() { s.files.watch(ctx, s.configure) })
	wg.Go(func() { s.op.ExpireStops(ctx) })
	wg.Go(func() { tuneGC(ctx) })
	wg.Go(func() { freeWhenIdle(ctx) })
	wg.Go(func() {
		err := server.Serve(listener)
		if !errors.Is(err, http.ErrServerClosed) {
			serveErr = err
			stop(err)
		}
	})

	url := cmp.Or(s.url, fmt.Sprintf("%s127.0.0.1:%d", s.scheme(), listener.Addr().(*net.TCPAddr).Port))
	endpoint, err := s.state.writeEndpoint(url, s.tokens.Operator())
	if err != nil {
		return err
	}
	s.log.Info("listening", "url", url, "node", s.opts.Node, "config", s.opts.Config, "state", s.opts.State)
	if err := endpoint.keep(ctx); err != nil {
		stop(err)
		s.drain(server)
		return err
	}
	s.drain(server)
	return serveErr
}

// drain takes no new requests, lets the calls in flight finish, and ends the streams.
func (s *sidecar) drain(server *http.Server) {
	s.log.Info("shutting down")
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	// The caller closes both servers, which ends these waits.
	var closing taskgroup.Group
	closing.Go(func() { _ = server.Shutdown(context.Background()) })
	closing.Go(func() { s.mux.Shutdown(context.Background()) })
	closing.Close()
	_ = s.adapter.Shutdown(ctx)

	// A connection that never sent a request holds Shutdown up.
	ctx, cancel = context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	closing.Wait(ctx)
}
