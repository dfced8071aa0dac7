package placement

import (
	"path"
	"strings"

	"github.com/mcplace/mcplace/internal/text/vars"
	"github.com/mcplace/mcplace/placement/config"
)

// A Sandbox is a [config.Sandbox] at one place. Its paths are absolute, and hold no references.
type Sandbox struct {
	// Base is the directory that the program may write without asking. It is
	// empty if the program has no base, or if that is the home or above it.
	Base      string   `json:"base,omitempty"`
	Read      []string `json:"read,omitempty"`
	Write     []string `json:"write,omitempty"`
	NoNetwork bool     `json:"noNetwork,omitempty"`
}

// String says what the program gets beyond what every sandboxed one does, as in
// "writes /w/a; reads /home/dev/notes; no network".
func (s *Sandbox) String() string {
	var parts []string
	writes := s.Write
	if s.Base != "" {
		writes = append([]string{s.Base}, writes...)
	}
	if len(writes) > 0 {
		parts = append(parts, "writes "+strings.Join(writes, ", "))
	}
	if len(s.Read) > 0 {
		parts = append(parts, "reads "+strings.Join(s.Read, ", "))
	}
	if s.NoNetwork {
		return strings.Join(append(parts, "no network"), "; ")
	}
	return strings.Join(append(parts, "network"), "; ")
}

// newSandbox resolves the paths of an entry's sandbox against base, or else the home. It is nil for none.
func (p *placer) newSandbox(written *config.Sandbox, base string) *Sandbox {
	if written == nil {
		return nil
	}
	dir := base
	if base == "" {
		dir = p.home
	}
	resolve := func(paths []string) (resolved []string) {
		for _, one := range paths {
			one = absolute(substitution{base: base, home: p.home, onHost: true}.path(one), dir, false)
			resolved = append(resolved, vars.Replace(one, func(vars.Ref) string { return "$" })) // only ${$} is left
		}
		return resolved
	}
	s := &Sandbox{Read: resolve(written.Read), Write: resolve(written.Write), NoNetwork: written.NoNetwork}
	home := path.Clean(p.home)
	if base != "" && base != "/" && base != home && !isBelow(home, base) {
		s.Base = base
	}
	return s
}

// fields are a sandbox's part of an ID. All are empty for nil.
func (s *Sandbox) fields() []field {
	var set Sandbox
	if s != nil {
		set = *s
	}
	return []field{
		flag("sandbox", s != nil), text("sandbox", set.Base),
		{"sandbox.read", set.Read}, {"sandbox.write", set.Write}, flag("sandbox.network", set.NoNetwork),
	}
}

// sandboxFields is [Sandbox.fields] for one whose paths are as written.
func sandboxFields(written *config.Sandbox) []field {
	if written == nil {
		return (*Sandbox)(nil).fields()
	}
	return (&Sandbox{Read: written.Read, Write: written.Write, NoNetwork: written.NoNetwork}).fields()
}

// confineID adds a program's sandbox to its ID. Without one the ID stays as it is.
func (p *placer) confineID(id ID, s *Sandbox) ID {
	if s == nil {
		return id
	}
	p.digest.Digest(id)
	writeFields(&p.digest, s.fields()...)
	return p.digest.Sum()
}

// noSandboxReason says why a sandboxed program does not run on an environment.
func (p *placer) noSandboxReason(s *server) string {
	if s.source == SourceProject && p.limits.ProjectSandbox != nil {
		return `the owner's "limits.projectSandbox" confines every project's program, and a sandbox can only be enforced on the host, not on an environment`
	}
	if s.source == SourceProject {
		return `its "sandbox" can only be enforced on the host, not on an environment: remove it`
	}
	return `its "sandbox" can only be enforced on the host, not on an environment: set "runOn": "host", or remove "sandbox"`
}
