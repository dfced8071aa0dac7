package sidecar

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/mux"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/auth"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/cluster"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/httpapi"
	"github.com/mcplace/mcplace/internal/sessionapi"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
)

// storeTimeout bounds one request to the lease store, and the wait for the loop to hear of it.
const storeTimeout = 10 * time.Second

// put leases a session, and answers once the loop has placed it, or with a wait once its servers are ready.
func (s *sidecar) put(w http.ResponseWriter, r *http.Request) error {
	query, err := readPutQuery(r)
	if err != nil {
		return err
	}
	var put sessionapi.Put
	if err := httpapi.ReadJSON(w, r, &put); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	session, err := s.store.Set(ctx, put.Request(r.PathValue("session")))
	if err != nil {
		return storeError(err)
	}
	if err := s.loop.Sync(ctx, session.Revision); err != nil {
		return storeError(err)
	}
	if query.Wait != nil {
		return s.grantWhenReady(w, r, session, time.Duration(*query.Wait))
	}
	placed, stillHeld := s.loop.PlacementOf(session)
	if !stillHeld {
		if now, err := s.store.Get(ctx, session.Session); err == nil && now.Holder != session.Holder {
			return storeError(fmt.Errorf("session %q was at once %w", session.Session, lease.ErrSuperseded))
		}
		if s.cluster != nil {
			return storeError(fmt.Errorf("session %q was at once released, or leased through another node", session.Session))
		}
		// It was granted and has ended already, so the grant has no locations.
	}
	return httpapi.WriteJSON(w, http.StatusOK, s.grant(session, placed, r.Host))
}

func readPutQuery(r *http.Request) (query sessionapi.PutQuery, err error) {
	if err := httpapi.ReadParams(r, &query); err != nil {
		return query, err
	}
	if query.Wait != nil && *query.Wait < 0 {
		return query, errNegativeWait
	}
	return query, nil
}

// grantWhenReady answers a PUT that has a wait. The session's TTL begins anew with the answer.
func (s *sidecar) grantWhenReady(w http.ResponseWriter, r *http.Request, session lease.Session, wait time.Duration) error {
	unready, err := s.awaitServers(r.Context(), session, wait)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	renewed, err := s.store.Renew(ctx, session.Session, session.Holder)
	if err != nil {
		return storeError(err)
	}
	placed, stillHeld := s.loop.PlacementOf(session)
	if !stillHeld {
		return s.whyLost(ctx, session)
	}
	grant := s.grant(session, placed, r.Host)
	grant.Expires = renewed.Expires
	grant.Unready = unready
	return httpapi.WriteJSON(w, http.StatusOK, grant)
}

// grant returns the answer to a PUT. host is the request's, for a sidecar that has no URL of its own.
func (s *sidecar) grant(session lease.Session, placed placement.Placement, host string) sessionapi.Grant {
	grant := sessionapi.Grant{Token: s.tokens.Session(session), Expires: session.Expires, Locations: []sessionapi.Location{}}
	base := cmp.Or(s.url, s.scheme()+host) + sessionapi.SessionPath(session.Session) + "/mcp/"
	for _, a := range placed.Leases {
		servers := make(map[string]string, len(a.Servers))
		for name, id := range a.Servers {
			servers[name] = id.String()
		}
		grant.Locations = append(grant.Locations, sessionapi.Location{
			Location: a.Location,
			URL:      base + locationKey(a.Location),
			Servers:  servers,
			Errors:   a.Errors,
		})
	}
	return grant
}

// locationKey stands for a location in its URL. Clients hold URLs across upgrades: it cannot change.
func locationKey(at lease.Location) string {
	sum := sha256.Sum256([]byte(at.Env + "\x00" + at.Cwd))
	return hex.EncodeToString(sum[:8])
}

// renew extends a session, and tells its holder whether it must send its vars again.
func (s *sidecar) renew(w http.ResponseWriter, r *http.Request) error {
	if err := readParams(s.tokens, w, r, &struct{}{}); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	session, err := s.authorizedSession(ctx, r)
	if err != nil {
		return storeError(err)
	}
	session, err = s.store.Renew(ctx, session.Session, session.Holder)
	if errors.Is(err, lease.ErrSuperseded) {
		return errNotHolder
	}
	if err != nil {
		return storeError(err)
	}
	return httpapi.WriteJSON(w, http.StatusOK, sessionapi.Renewal{Expires: session.Expires, NeedVars: session.VarsLost()})
}

// readParams reads the query of a route that takes a session's token and no body.
func readParams[T any](tokens auth.Tokens, w http.ResponseWriter, r *http.Request, params *T) error {
	_, issued := tokens.Nonce(r, r.PathValue("session"))
	if !issued && !tokens.IsOperator(r) {
		return errNotHolder
	}
	if err := httpapi.ReadParams(r, params); err != nil {
		return err
	}
	return httpapi.ReadNoBody(w, r)
}

// authorizedSession returns the request's session, if its token is the operator's or the present holder's.
func (s *sidecar) authorizedSession(ctx context.Context, r *http.Request) (lease.Session, error) {
	name := r.PathValue("session")
	nonce, issued := s.tokens.Nonce(r, name)
	if !issued && !s.tokens.IsOperator(r) {
		return lease.Session{}, errNotHolder
	}
	session, err := s.store.Get(ctx, name)
	if err == nil && issued && session.Nonce != nonce {
		return lease.Session{}, errNotHolder
	}
	return session, err
}

// serveMCP hands a request to its lease's endpoint. Only the present holder's
// token will do. It asks the loop and not the store, so no call waits for a disk.
func (s *sidecar) serveMCP(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("session")
	nonce, issued := s.tokens.Nonce(r, name)
	if !issued {
		return errNotHolder
	}
	view := s.loop.View(name)
	if view == nil || view.Session.Nonce != nonce {
		return errNotHolder
	}
	for _, site := range view.Session.Sites {
		if locationKey(site.Location) == r.PathValue("location") {
			// A node that forwarded an upgraded connection could neither count nor drain the calls on it.
			if mux.Requested(r) && !cluster.Forwarded(r) && s.mux.Upgrade(w, r, nonce, s.handler) {
				return nil
			}
			handler := s.adapter.Handler(view.Session, site.Location)
			setLastLease(r, view, handler)
			handler.ServeHTTP(w, r)
			return nil
		}
	}
	return api.Fail(http.StatusNotFound, sessionapi.CodeNotFound, errors.New("the session no longer leases this location"))
}

// storeError gives a lease store's error its status. What package lease does
// not name leaves the outcome unknown.
func storeError(err error) error {
	switch {
	case errors.As(err, new(*api.Error)):
		return err
	case errors.Is(err, lease.ErrInvalid):
		return api.Invalid(err)
	case errors.Is(err, lease.ErrSuperseded):
		return api.Fail(http.StatusConflict, sessionapi.CodeSuperseded, err)
	case errors.Is(err, lease.ErrNotFound):
		return api.Fail(http.StatusNotFound, sessionapi.CodeNotFound, errors.New("the session has ended, or never began: lease again"))
	}
	return api.Fail(http.StatusServiceUnavailable, sessionapi.CodeUnavailable, fmt.Errorf("the lease store is unavailable; repeat the request later: %w", err))
}
