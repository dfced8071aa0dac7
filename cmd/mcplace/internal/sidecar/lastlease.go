package sidecar

import (
	"context"
	"crypto/subtle"
	"net"
	"net/http"
	"sync/atomic"
	"weak"

	"github.com/mcplace/mcplace/placement/reconcile"
)

// A servedLease is the handler that [sidecar.serveMCP] has chosen for a request,
// with all that the choice rests on.
type servedLease struct {
	handler http.Handler

	host, requestURI, authorization string
	// view is the session as it was then. Any change of the session, and its end, replace it.
	view *reconcile.View
}

// A lastLease is the lease that one connection was last served. A client sends all
// its calls to one URL with one token, so most need no routing and no MAC.
//
// It is held weakly, or an idle connection would keep an ended session with its secrets.
type lastLease struct {
	served atomic.Pointer[weak.Pointer[servedLease]]
}

// load returns nil if there is none, or the collector has taken it.
func (l *lastLease) load() *servedLease {
	served := l.served.Load()
	if served == nil {
		return nil
	}
	return served.Value()
}

type lastLeaseKey struct{}

// withLastLease is for [http.Server.ConnContext].
func withLastLease(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, lastLeaseKey{}, new(lastLease))
}

// lastLeaseOf returns that of a request's connection.
func lastLeaseOf(r *http.Request) *lastLease {
	last, ok := r.Context().Value(lastLeaseKey{}).(*lastLease)
	if !ok {
		return new(lastLease) // it came through no connection of ours
	}
	return last
}

// setLastLease notes that r has passed all checks, and leads to handler.
func setLastLease(r *http.Request, view *reconcile.View, handler http.Handler) {
	served := weak.Make(&servedLease{
		handler:       handler,
		host:          r.Host,
		requestURI:    r.RequestURI,
		authorization: r.Header.Get("Authorization"),
		view:          view,
	})
	lastLeaseOf(r).served.Store(&served)
}

// lastLeaseOr hands a request to its connection's last lease if routes would do just that.
func (s *sidecar) lastLeaseOr(routes http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		last := lastLeaseOf(r).load()
		if last != nil && last.fits(r) && s.loop.View(last.view.Session.Session) == last.view {
			last.handler.ServeHTTP(w, r)
			return
		}
		routes.ServeHTTP(w, r)
	})
}

// fits reports whether r is like the request that was served. A proxy may send
// those of many clients on one connection.
func (l *servedLease) fits(r *http.Request) bool {
	_, fromPage := r.Header["Origin"]
	if fromPage || r.Method != http.MethodPost || r.Host != l.host || r.RequestURI != l.requestURI {
		return false
	}
	return subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte(l.authorization)) == 1
}
