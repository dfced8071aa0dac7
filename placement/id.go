package placement

import (
	"maps"
	"slices"
	"strconv"

	"github.com/mcplace/mcplace/internal/digest"
	"github.com/mcplace/mcplace/placement/config"
)

// IDs are stored in users' golden files, so nothing here may change what an
// existing input hashes to. A new field is hashed only when it is set.
const idVersion = "mcplace instance 1"

// A field is one named part of an ID, as a list of strings.
type field struct {
	name  string
	value []string
}

// An ID is hashed in two steps, since many instances have the first in common.
// hashCommon covers the server, its machine and what it runs or reaches.
func hashCommon(d *digest.Fields, in *Instance, kind, revision string, target []field) ID {
	d.String(idVersion)
	d.String(string(in.Source))
	d.String(in.Server)
	d.String(in.RunsOn)
	d.String(revision)
	d.Int(int64(in.Entry.Timeout))
	d.Bool(in.Entry.NoRoots)
	d.String(kind)
	writeFields(d, target...)
	writeFields(d, protocolField(in.Entry))
	return d.Sum()
}

// hashID adds the slot, and a program's cwd, envFile and base. Those are often
// the location's directory, which is then not spelt out again.
func hashID(d *digest.Fields, in *Instance, common ID, paths ...string) ID {
	d.Digest(common)
	d.String(in.Session)
	d.String(in.Location.Env)
	d.String(in.Location.Cwd)
	for _, p := range paths {
		d.Bool(p == in.Location.Cwd)
		if p != in.Location.Cwd {
			d.String(p)
		}
	}
	return d.Sum()
}

func writeFields(d *digest.Fields, fields ...field) {
	for _, f := range fields {
		if len(f.value) > 0 {
			d.String(f.name)
			d.Strings(f.value)
		}
	}
}

// DefinitionID hashes the server's entry as written and the machine it runs on.
// Instances with one DefinitionID are the same server in different directories.
func (in Instance) DefinitionID() ID {
	var d digest.Fields
	writeFields(&d, entryFields(in.Entry)...)
	writeFields(&d, text("source", string(in.Source)), text("runsOn", in.RunsOn))
	if r, ok := in.Connect.(*Remote); ok {
		writeFields(&d, text("revision", r.Revision))
	}
	return d.Sum()
}

// entryFields lists what an entry says about its server, before any path is resolved.
func entryFields(s *config.Server) []field {
	p := Program{Command: s.Command, Args: s.Args, Env: s.Env}
	h := HTTP{URL: s.URL, Type: s.Type, Headers: s.Headers, HeadersHelper: s.HeadersHelper, OAuth: s.OAuth}
	return slices.Concat(p.target(), h.fields(), []field{text("cwd", s.Cwd), text("envFile", s.EnvFile), flag("roots", s.NoRoots), protocolField(s), flag("inProcess", s.InProcess)}, sandboxFields(s.Sandbox))
}

func protocolField(s *config.Server) field { return text("protocol", string(s.Protocol)) }

// target lists the fields of a program that seldom depend on where it runs.
func (p *Program) target() []field {
	return []field{text("command", p.Command), {"args", p.Args}, pairs("env", p.Env)}
}

func (h *Host) fields() []field {
	paths := []field{text("cwd", h.Cwd), text("envFile", h.EnvFile), {"roots", h.Roots}}
	return slices.Concat(h.target(), paths, h.Sandbox.fields())
}

func (r *Remote) fields() []field {
	return append(r.target(), text("cwd", r.Cwd), text("envFile", r.EnvFile), text("base", r.Base), text("revision", r.Revision))
}

func (h *HTTP) fields() []field {
	port := ""
	if h.OAuth.CallbackPort != 0 {
		port = strconv.Itoa(h.OAuth.CallbackPort)
	}
	return []field{
		text("url", h.URL), text("type", string(h.Type)), pairs("headers", h.Headers), text("headersHelper", h.HeadersHelper),
		flag("oauth", h.OAuth.Disabled), text("oauth.clientId", h.OAuth.ClientID), text("oauth.clientSecret", h.OAuth.ClientSecret),
		{"oauth.scopes", h.OAuth.Scopes}, flag("oauth.grant", h.OAuth.ClientCredentials), text("oauth.callbackPort", port),
		text("oauth.redirectUri", h.OAuth.RedirectURI), text("oauth.issuer", h.OAuth.Issuer), text("oauth.clientMetadataUrl", h.OAuth.ClientMetadataURL),
	}
}

func (*InProcess) fields() []field { return nil }

func (*Unplaced) fields() []field { return nil }

func text(name, s string) field {
	if s == "" {
		return field{name: name}
	}
	return field{name, []string{s}}
}

func flag(name string, set bool) field {
	if !set {
		return field{name: name}
	}
	return text(name, "set")
}

func pairs(name string, m map[string]string) field {
	f := field{name: name}
	if len(m) == 0 {
		return f
	}
	for _, k := range slices.Sorted(maps.Keys(m)) {
		f.value = append(f.value, k, m[k])
	}
	return f
}
