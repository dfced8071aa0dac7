package sidecar

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"syscall"
	"time"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/cluster"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/httpapi"
	"github.com/mcplace/mcplace/internal/budget"
	"github.com/mcplace/mcplace/internal/httpbody"
	"github.com/mcplace/mcplace/internal/mcp/wire"
	"github.com/mcplace/mcplace/internal/sessionapi"
	"github.com/mcplace/mcplace/lease"
)

// forwardReleaseTimeout is how long a release waits for the session's node before it goes to etcd itself.
const forwardReleaseTimeout = 3 * time.Second

// clusterRoutes puts the routes that differ in a cluster before those of a single sidecar.
func (s *sidecar) clusterRoutes(serving context.Context, single http.Handler) http.Handler {
	if s.cluster == nil {
		return single
	}
	mux := http.NewServeMux()
	mux.Handle("/", single)
	mux.Handle(cluster.RoutePrefix+"/", s.cluster.Handler())
	forwarded := new(budget.Budget) // of the requests on their way to other nodes
	mux.Handle("/v1/sessions/{session}/mcp/{location}", httpapi.Handler(func(w http.ResponseWriter, r *http.Request) error {
		return s.routeMCP(forwarded, w, r)
	}))
	mux.Handle("POST /v1/sessions/{session}/renew", httpapi.Handler(s.routeRenew))
	mux.Handle("POST /v1/sessions/{session}/attach", httpapi.Handler(func(w http.ResponseWriter, r *http.Request) error {
		return s.routeAttach(serving, w, r)
	}))
	mux.Handle("PUT /v1/sessions/{session}", s.tokens.OperatorOnly(httpapi.Handler(s.routePut)))
	return mux
}

// authorizedHome returns where the request's session lives, if its token is the
// operator's or the holder's. It asks etcd only if the watch does not know that holder.
func (s *sidecar) authorizedHome(r *http.Request) (home cluster.Home, err error) {
	name := r.PathValue("session")
	nonce, issued := s.tokens.Nonce(r, name)
	if !issued && !s.tokens.IsOperator(r) {
		return home, errNotHolder
	}
	home = s.cluster.Home(name)
	knownHolder := issued && home.Nonce == nonce
	// The node that forwarded r takes the session to be here, so one of the two watches is behind.
	disputed := cluster.Forwarded(r) && home.Node != s.opts.Node
	if knownHolder && !disputed {
		return home, nil
	}
	home, err = s.cluster.Locate(r.Context(), name)
	if err == nil && issued && home.Nonce != nonce {
		return home, errNotHolder
	}
	return home, err
}

// errNodeGone tells a holder to lease again, with a status on which clients do that.
func errNodeGone(status int, code, node string) error {
	return api.Fail(status, code, fmt.Errorf("the session's node %q has left the cluster: lease again, which moves the session", node))
}

// routeMCP serves an MCP request here if the loop has its holder, and otherwise
// forwards it to the session's node. serveMCP refuses a token before it reads the body.
func (s *sidecar) routeMCP(forwarded *budget.Budget, w http.ResponseWriter, r *http.Request) error {
	err := s.serveMCP(w, r)
	if !errors.Is(err, errNotHolder) || s.tokens.IsOperator(r) {
		return err
	}
	home, err := s.authorizedHome(r)
	if err == nil && home.Node == s.opts.Node { // the loop is a step behind the watch
		home, err = s.cluster.Locate(r.Context(), r.PathValue("session"))
	}
	switch {
	case errors.Is(err, lease.ErrNotFound):
		return errNotHolder
	case err != nil:
		return storeError(err)
	case home.Node == s.opts.Node:
		return s.serveMCP(w, r)
	}
	limits := s.loop.Limits()
	hold := budget.Account{Budget: forwarded, Name: r.PathValue("session"), Limit: limits.MaxBufferedBytes}.Hold(budget.Kept)
	defer hold.Release()
	body, err := readBody(w, r, limits.MaxMessageBytes, &hold, func() error {
		if _, err := s.authorizedHome(r); errors.Is(err, lease.ErrNotFound) || errors.Is(err, errNotHolder) {
			return errNotHolder
		}
		return nil
	})
	if err != nil {
		return err
	}
	// "sidecar stop" waits for what is open, so a stream that has no end does not count.
	if r.Method == http.MethodPost && r.Header.Get(wire.HeaderMethod) != "subscriptions/listen" {
		s.metrics.open.Add(1)
		defer s.metrics.open.Add(-1)
	}
	err = s.cluster.Forward(w, r, body, home.Node)
	if errors.Is(err, cluster.ErrNodeGone) {
		return errNodeGone(http.StatusUnauthorized, sessionapi.CodeUnauthorized, home.Node)
	}
	return err
}

// routeRenew leaves a renewal to the session's node, which alone knows whether it has the vars.
func (s *sidecar) routeRenew(w http.ResponseWriter, r *http.Request) error {
	if err := readParams(s.tokens, w, r, &struct{}{}); err != nil {
		return err
	}
	home, err := s.authorizedHome(r)
	if err != nil {
		return storeError(err)
	}
	if home.Node != s.opts.Node {
		err = s.cluster.Forward(w, r, nil, home.Node)
		if errors.Is(err, cluster.ErrNodeGone) {
			return errNodeGone(http.StatusNotFound, sessionapi.CodeNotFound, home.Node)
		}
		return err
	}
	session, err := s.store.Renew(r.Context(), r.PathValue("session"), home.Holder)
	switch {
	case errors.Is(err, lease.ErrSuperseded):
		return errNotHolder
	case err != nil:
		return storeError(err)
	case session.Nonce != home.Nonce: // it has ended and begun again since the watch saw it
		return errNotHolder
	}
	return httpapi.WriteJSON(w, http.StatusOK, sessionapi.Renewal{Expires: session.Expires, NeedVars: session.VarsLost()})
}

// forwardRelease leaves a release to the session's node, so that the token has
// stopped working there by the answer. It reports whether that node has answered.
func (s *sidecar) forwardRelease(w http.ResponseWriter, r *http.Request, session lease.Session) bool {
	if s.cluster == nil || session.Node == s.opts.Node {
		return false
	}
	ctx, cancel := context.WithTimeout(r.Context(), forwardReleaseTimeout)
	defer cancel()
	// The holder is named in full, since another may have taken over by the time that it arrives.
	exact := r.Clone(ctx)
	exact.URL.RawQuery = sessionapi.ReleaseQuery(session.Holder)
	return s.cluster.Forward(w, exact, nil, session.Node) == nil
}

// routePut leaves a repeat by the same holder to the session's node, unless that is gone.
func (s *sidecar) routePut(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("session")
	if cluster.Forwarded(r) {
		return s.put(w, r)
	}
	if _, err := readPutQuery(r); err != nil {
		return err
	}
	body, err := readBody(w, r, httpapi.MaxBody, nil, nil)
	if err != nil {
		return err
	}
	var put sessionapi.Put
	r.Body = io.NopCloser(bytes.NewReader(body))
	if err := httpapi.ReadJSON(w, r, &put); err != nil {
		return err
	}
	home, err := s.cluster.Locate(r.Context(), name)
	if err != nil && !errors.Is(err, lease.ErrNotFound) {
		return storeError(err)
	}
	isRepeat := err == nil && home.Holder == put.Holder
	if isRepeat && home.Node != s.opts.Node {
		ctx, cancel := s.whileServing(r.Context()) // it may be a long wait
		defer cancel()
		err := s.cluster.Forward(w, r.WithContext(ctx), body, home.Node)
		gone := errors.Is(err, cluster.ErrNodeGone) || errors.Is(err, syscall.ECONNREFUSED)
		if !gone {
			return err
		}
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return s.put(w, r)
}

// readBody reads a body whole, so that it can be sent on or read again. Hold
// gets its room, and allowed is as for [httpbody.Open]. Both may be nil.
func readBody(w http.ResponseWriter, r *http.Request, limit int, hold *budget.Hold, allowed func() error) ([]byte, error) {
	body := httpbody.Open(w, r, nil, allowed)
	defer body.Close()
	data, err := body.Message(limit, hold.Grow)
	hold.Shrink(len(data))
	switch {
	case err == nil, errors.Is(err, errNotHolder):
		return data, err
	case errors.As(err, new(*wire.TooLongError)):
		body.Discard()
		return nil, api.Fail(http.StatusRequestEntityTooLarge, api.CodeTooLarge, fmt.Errorf("the body is over the limit of %d bytes", limit))
	case errors.Is(err, budget.ErrNoRoom):
		return nil, api.Fail(http.StatusTooManyRequests, sessionapi.CodeUnavailable, err)
	case errors.Is(err, httpbody.ErrTooSlow):
		return nil, api.Fail(http.StatusRequestTimeout, sessionapi.CodeUnavailable, err)
	default:
		return nil, api.Invalid(err)
	}
}
