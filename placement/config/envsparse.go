package config

import (
	"math"
	"slices"
	"strings"

	"github.com/mcplace/mcplace/internal/text/jsonc"
	"github.com/mcplace/mcplace/lease"
)

var envFields = fields[Env]{
	"type":           func(r *reader, n *node, e *Env) { e.Type = r.envType(n) },
	"host":           func(r *reader, n *node, e *Env) { e.Host = r.sshHost(n) },
	"user":           func(r *reader, n *node, e *Env) { e.User = r.text(n) },
	"port":           func(r *reader, n *node, e *Env) { e.Port = r.integer(n, 1, 65535) },
	"identityFile":   func(r *reader, n *node, e *Env) { e.IdentityFile = r.path(n) },
	"knownHosts":     func(r *reader, n *node, e *Env) { e.KnownHosts = r.path(n) },
	"command":        func(r *reader, n *node, e *Env) { e.Command = r.list(n) },
	"via":            func(r *reader, n *node, e *Env) { e.Via = r.text(n) },
	"id":             func(r *reader, n *node, e *Env) { e.ID = r.text(n) },
	"labels":         func(r *reader, n *node, e *Env) { e.Labels = r.table(n) },
	"maxInstances":   func(r *reader, n *node, e *Env) { e.MaxInstances = r.integer(n, 1, math.MaxInt32) },
	"silenceTimeout": func(r *reader, n *node, e *Env) { e.SilenceTimeout = r.timeout(n) },
}

// sshKeys are those that only the type "ssh" may have.
var sshKeys = []string{"host", "user", "port", "identityFile", "knownHosts"}

// ParseEnvs reads envs.json. An environment with an error is left out, as is one
// whose via is unknown or leads in a circle. The others keep the file's order.
func ParseEnvs(data []byte) (Envs, []Problem) { return Envs(nil).Reload(data) }

// Reload is [ParseEnvs] for a file whose last good form is e. It keeps that form
// of the file, or of one environment, if it has turned bad or empty, and the
// problem says so. An explicit {} removes all. It does not change e.
func (e Envs) Reload(data []byte) (Envs, []Problem) {
	var file reader
	root := file.root(data, ownerFile, "{}")
	members := slices.DeleteFunc(root.Members(), func(m *node) bool {
		return m.Kind != jsonc.Object && (m.Key == "version" || m.Key == "$schema")
	})
	if len(members) > maxEnvs {
		file.errorf(root, "the file has more than the limit of %d environments", maxEnvs)
	}
	if file.failed {
		if len(e) > 0 {
			noteErrors(file.problems, "the last good form of the file is kept")
		}
		return e, file.problems
	}

	f := fleet{last: make(map[string]Env, len(e)), sources: make(map[string]envSource, len(members))}
	f.envs = slices.Grow(f.envs, len(members))
	for _, env := range e {
		f.last[env.Name] = env
	}
	var readers []*reader
	entries(members, func(r *reader, n *node) {
		readers = append(readers, r)
		f.add(r, n)
	})
	f.repairRoutes()
	f.warnOfAmbiguity()

	var problems []Problem
	for _, r := range readers {
		if r.failed && slices.ContainsFunc(f.envs, func(env Env) bool { return env.Name == r.server }) {
			noteErrors(r.problems, "its last good form is kept")
		}
		for _, p := range r.problems {
			p.Message = envSubject(p.Server) + ": " + p.Message
			problems = append(problems, p)
		}
	}
	return f.envs, byLine(problems)
}

func (r *reader) readEnv(n *node) Env {
	env := Env{Name: n.Key}
	if !r.failed {
		envFields.read(r, n, &env, nil)
	}
	if !r.failed {
		r.checkEnvName(n, env)
	}
	if !r.failed {
		r.checkEnvType(n, env)
	}
	return env
}

// envType reads a type. Only Go can make an EnvFunc.
func (r *reader) envType(n *node) EnvType {
	if r.fromGo {
		return choice(r, n, EnvSSH, EnvExec, EnvFunc)
	}
	return choice(r, n, EnvSSH, EnvExec)
}

func (r *reader) checkEnvName(n *node, env Env) {
	if env.Name == lease.Host || env.ID == lease.Host {
		r.errorf(n, "%q is reserved for the machine that mcplace runs on: choose another name or id", lease.Host)
	}
}

// checkEnvType holds env, which is the entry n, against what its type needs.
func (r *reader) checkEnvType(n *node, env Env) {
	switch {
	case env.Type == "":
		r.errorf(n, `needs a "type": "ssh" or "exec"`)
	case env.Type == EnvSSH && env.Host == "":
		r.errorf(n, `needs a "host"`)
	case env.Type == EnvSSH && n.Get("command") != nil:
		r.errorf(n.Get("command"), `"command" is for the type "exec": remove it`)
	case env.Type == EnvExec && (len(env.Command) == 0 || env.Command[0] == ""):
		r.errorf(n, `needs a "command", such as ["docker", "exec", "-i", "box"]`)
	case env.Type == EnvFunc && !env.direct():
		r.errorf(n, "a function opens it from the host, so it cannot have a via")
	case env.Type == EnvFunc:
		for _, key := range sshKeys {
			if m := n.Get(key); m != nil {
				r.errorf(m, `%q is for the type "ssh": give the function its data in "command"`, key)
			}
		}
	case env.Type == EnvExec:
		for _, key := range sshKeys {
			if m := n.Get(key); m != nil {
				r.errorf(m, `%q is for the type "ssh": to run the command on another machine, name that environment in "via"`, key)
			}
		}
	}
}

func (r *reader) sshHost(n *node) string {
	host := r.trim(n, r.text(n))
	if strings.ContainsAny(host, "@/ ") || strings.Count(host, ":") == 1 {
		r.errorf(n, `"host" must be a name or address alone: the user goes in "user", and the port in "port"`)
	}
	return host
}
