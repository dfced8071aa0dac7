package placement

import (
	"cmp"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/mcplace/mcplace/internal/digest"
	"github.com/mcplace/mcplace/internal/vars"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement/config"
)

// A server is an entry with what its instances have in common.
type server struct {
	source  Source
	name    string
	entry   *config.Server
	sharing config.Sharing
	invalid error
	// needsBase is true if the entry uses ${workspaceFolder}.
	needsBase bool
	// written hashes the entry, for an instance that has no spec.
	written ID

	// Filled in when first needed.
	onHost, onRemote resolved
	http             *HTTP
	httpID           ID
	matches          []*machine
}

// resolved is a program with ~ and placement's variables put in, and the hash of its target.
type resolved struct {
	Program
	id ID
}

func newServer(source Source, name string, entry config.Server) *server {
	entry.Policy = entry.WithDefaults()
	s := &server{source: source, name: name, entry: &entry, sharing: entry.Sharing()}
	if source == SourceOwner {
		s.invalid = entry.Validate()
	}
	fields := entryFields(&entry)
	for _, f := range fields {
		s.needsBase = s.needsBase || slices.ContainsFunc(f.value, func(v string) bool { return strings.Contains(v, vars.WorkspaceFolder) })
	}
	s.written = hashFields(new(digest.Fields), append(fields, pairs("runOn", entry.RunOn.Labels)))
	return s
}

func (s *server) kept() bool { return s.sharing == config.SharedAll && !s.entry.Disabled }

// instance returns the spec of a slot, before maxInstances is applied.
func (p *placer) instance(s *server, slot Slot) Instance {
	in := Instance{Slot: slot, RunsOn: lease.Host, Kept: s.kept(), Entry: s.entry, Limits: p.limits}
	m := p.host
	if s.invalid == nil && s.entry.URL == "" {
		m = p.choose(s, slot)
		in.RunsOn = m.name
	}
	base := ""
	if slot.Location.Env == m.name { // rule 5
		base = slot.Location.Cwd
	}

	refuse := func(reason string) {
		in.ID, in.Connect = hashID(&p.digest, &in, "unplaced", s.written, place{}), &Unplaced{reason}
	}
	switch {
	case s.invalid != nil:
		refuse("the entry is not valid: " + s.invalid.Error())
	case m != p.host && m.route == nil:
		refuse(m.refusal)
	case s.needsBase && base == "":
		refuse(noBase(s, slot, m.name))
	case s.entry.URL != "":
		p.placeHTTP(s, &in)
	case m == p.host:
		p.placeHost(s, &in, base)
	default:
		p.placeRemote(s, &in, m, base)
	}
	return in
}

func noBase(s *server, slot Slot, runsOn string) string {
	const lead = vars.WorkspaceFolder + " has no value: "
	switch {
	case s.entry.URL != "":
		return lead + "an HTTP server has no location"
	case s.sharing == config.SharedAll:
		return lead + `a server shared by all has no location; use "shared": "location"`
	}
	return lead + "the location is on " + slot.Location.Env + " and the server runs on " + runsOn + `; remove "runOn"`
}

// placeHost applies rule 6.
func (p *placer) placeHost(s *server, in *Instance, base string) {
	if s.onHost.id == (ID{}) || s.needsBase {
		s.onHost = p.resolve(s, base, true)
	}
	// One allocation holds the spec and its root.
	h := &struct {
		Host
		root [1]string
	}{Host: Host{Program: s.onHost.Program, Dir: cmp.Or(base, p.home)}}
	h.Cwd = absolute(h.Cwd, h.Dir, h.HostVariables)
	if h.EnvFile != "" {
		h.EnvFile = absolute(h.EnvFile, h.Dir, h.HostVariables)
	}
	where := place{cwd: h.Cwd, envFile: h.EnvFile}
	if base != "" && !s.entry.NoRoots {
		h.root[0] = p.rootOf(base)
		h.Roots, where.base = h.root[:], base
	}
	if !path.IsAbs(h.Cwd) || h.EnvFile != "" && !path.IsAbs(h.EnvFile) {
		where.base = h.Dir
	}
	in.ID, in.Connect = hashID(&p.digest, in, "host", s.onHost.id, where), &h.Host
}

// absolute resolves a path against dir, unless it must wait for a variable.
func absolute(p, dir string, hasVariables bool) string {
	if p == "" {
		return vars.Escape(dir)
	}
	if hasVariables && strings.Contains(p, "${") && slices.ContainsFunc(slices.Collect(vars.Refs(p)), func(ref vars.Ref) bool { return ref.Kind != vars.Dollar }) {
		return p
	}
	if path.IsAbs(p) {
		return path.Clean(p)
	}
	return path.Join(vars.Escape(dir), p)
}

// rootOf returns dir as a file URL. A lease's servers ask for the same one in a row.
func (p *placer) rootOf(dir string) string {
	if p.root.dir != dir {
		p.root.dir, p.root.url = dir, (&url.URL{Scheme: "file", Path: dir}).String()
	}
	return p.root.url
}

// placeRemote applies rule 7. The ID does not depend on whether m is online.
func (p *placer) placeRemote(s *server, in *Instance, m *machine, base string) {
	if s.onRemote.id == (ID{}) || s.needsBase {
		s.onRemote = p.resolve(s, base, false)
		s.onRemote.Cwd = cmp.Or(s.onRemote.Cwd, ".")
	}
	r := &s.onRemote
	in.ID = hashID(&p.digest, in, "remote", r.id, place{r.Cwd, r.EnvFile, base, m.revision})
	if m.refusal != "" {
		in.Connect = &Unplaced{m.refusal}
		return
	}
	in.Connect = &Remote{Program: r.Program, Route: m.route, Revision: m.revision, Base: base, OfferRoot: base != "" && !s.entry.NoRoots}
}

// placeHTTP applies rule 8.
func (p *placer) placeHTTP(s *server, in *Instance) {
	if e := s.entry; s.http == nil {
		put := substitution{home: p.home, onHost: true}.text
		s.http = &HTTP{URL: put(e.URL), Type: e.Type, Headers: mapValues(e.Headers, put), HeadersHelper: put(e.HeadersHelper), OAuth: e.OAuth}
		own := e.HeadersHelper != ""
		for name := range e.Headers {
			own = own || strings.EqualFold(name, "Authorization")
		}
		if own {
			s.http.OAuth = config.OAuth{Disabled: true}
		}
		s.httpID = hashFields(&p.digest, s.http.fields())
	}
	in.ID, in.Connect = hashID(&p.digest, in, "http", s.httpID, place{}), s.http
}

// resolve puts in ${workspaceFolder} and, on the host, ${userHome} and ~.
func (p *placer) resolve(s *server, base string, onHost bool) resolved {
	sub, e := substitution{base, p.home, onHost}, s.entry
	r := resolved{Program: Program{
		Command: sub.path(e.Command), Env: mapValues(e.Env, sub.text), EnvFile: sub.path(e.EnvFile), Cwd: sub.path(e.Cwd),
		HostVariables: s.source == SourceOwner, // rule 11
	}}
	r.Args = slices.Grow(r.Args, len(e.Args))
	for _, arg := range e.Args {
		r.Args = append(r.Args, sub.path(arg))
	}
	r.id = hashFields(&p.digest, r.target())
	return r
}

// A substitution escapes what it puts in, so that a directory's name is never taken for a variable.
type substitution struct {
	base, home string
	onHost     bool
}

func (sub substitution) text(s string) string {
	before, after, found := strings.Cut(s, vars.WorkspaceFolder)
	if sub.onHost && strings.Contains(before, vars.UserHome) {
		before = strings.ReplaceAll(before, vars.UserHome, vars.Escape(sub.home))
	}
	if !found {
		return before
	}
	return before + vars.Escape(sub.base) + sub.text(after)
}

func (sub substitution) path(p string) string {
	if sub.onHost && (p == "~" || strings.HasPrefix(p, "~/")) {
		p = vars.UserHome + p[1:]
	}
	return sub.text(p)
}

// mapValues returns m with f applied to its values, and m itself if that changes none.
func mapValues(m map[string]string, f func(string) string) map[string]string {
	out, copied := m, false
	for k, v := range m {
		if w := f(v); w != v {
			if !copied {
				out, copied = maps.Clone(m), true
			}
			out[k] = w
		}
	}
	return out
}
