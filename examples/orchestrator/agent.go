package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/mcplace/mcplace/lease"
)

// An agent works in one directory.
type agent struct {
	name string
	at   lease.Location
}

// An endpoint is what an agent's MCP client needs.
type endpoint struct {
	Agent string `json:"agent"`
	URL   string `json:"url"`
	Token string `json:"token"`
}

// parseAgents reads arguments such as ana=/w/a and dev=gpu:/w/train.
func parseAgents(args []string) ([]agent, error) {
	if len(args) == 0 {
		return nil, errors.New("name at least one agent, as NAME=/DIR or NAME=ENV:/DIR")
	}
	var agents []agent
	for _, arg := range args {
		name, where, _ := strings.Cut(arg, "=")
		at := lease.Location{Env: lease.Host, Cwd: where}
		if env, cwd, ok := strings.Cut(where, ":"); ok && !strings.HasPrefix(where, "/") {
			at = lease.Location{Env: env, Cwd: cwd}
		}
		if err := at.Validate(); err != nil {
			return nil, fmt.Errorf("%q is not NAME=/DIR or NAME=ENV:/DIR: %w", arg, err)
		}
		if slices.ContainsFunc(agents, func(a agent) bool { return a.name == name }) {
			return nil, fmt.Errorf("two agents are called %q", name)
		}
		agents = append(agents, agent{name, at})
	}
	return agents, nil
}

func (a agent) request(ttl time.Duration) lease.Request {
	return lease.Request{
		Session: a.name,
		Holder:  lease.Holder{Incarnation: rand.Text()},
		Sites:   []lease.Site{{Location: a.at}},
		TTL:     ttl,
	}
}

// renew keeps a session until ctx ends, and then releases it.
func renew(ctx context.Context, store lease.Store, s lease.Session) error {
	tick := time.Tick(s.TTL / 3) // never, if there is no TTL
	for {
		select {
		case <-tick:
			if _, err := store.Renew(ctx, s.Session, s.Holder); err != nil {
				return fmt.Errorf("agent %s: %w", s.Session, err)
			}
		case <-ctx.Done():
			return store.Release(context.WithoutCancel(ctx), s.Session, s.Holder)
		}
	}
}

// requireToken is the authentication that the adapter leaves to its caller.
func requireToken(token string, next http.Handler) http.Handler {
	want := []byte("Bearer " + token)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), want) != 1 {
			http.Error(w, "send this agent's token as a bearer token", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
