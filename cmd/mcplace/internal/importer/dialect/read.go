package dialect

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/mcplace/mcplace/internal/readlimit"
	"github.com/mcplace/mcplace/internal/text/jsonc"
	"github.com/mcplace/mcplace/placement/config"
)

type node = jsonc.Node

// foreignFile is generous, since Claude Code keeps its history beside its servers.
var foreignFile = jsonc.Limits{Bytes: 64 << 20, Depth: 200}

// A File is what one file holds.
type File struct {
	Dialect Dialect
	// Entries are the servers that load, in file order.
	Entries []Entry
	// LeftOut names another client's servers that do not load. A problem says why.
	LeftOut  []string
	Limits   config.Limits   // for Mcplace
	Envs     config.Envs     // for Envs
	Switches map[string]bool // for Project
	Problems []config.Problem
}

// An Entry is one server.
type Entry struct {
	Name   string
	Server config.Server
	// JSON is the entry as our mcp.json would have it.
	JSON *jsonc.Node
	// Confined is set if the client holds the server to a directory or a sandbox,
	// and mcplace would not. A problem says which.
	Confined bool
	// RootsImplied is set if its "roots": false is not in the file, but follows from the client.
	RootsImplied bool
	// Losses are what is not carried over as it is. With none, and unless it is Confined, mcplace runs the server as its client does.
	Losses []Loss
	// Variables are those of the client's environment that the server is given or refers to, sorted.
	// A client that passes its servers only the variables that they name must pass these to mcplace.
	Variables []string
}

// ReadFile is [Read] for the file at path. One that cannot be read gives a problem.
func ReadFile(path string, d Dialect) File {
	data, err := readFor(path, d)
	if err == nil {
		return Read(path, data, d)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return File{Dialect: d, Problems: []config.Problem{{Severity: config.SeverityError, Message: "the file cannot be read: " + err.Error()}}}
}

// readFor refuses a file that is too large for any client. Of one of our own it reads
// just enough for its parser to name the limit, which is lower.
func readFor(path string, d Dialect) ([]byte, error) {
	if d == "" || d.Foreign() {
		return readlimit.File(path, foreignFile.Bytes)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, readlimit.ConfigBytes+1))
}

// Read reads data, the content of path, as d. If d is empty, the path and the shape decide.
func Read(path string, data []byte, d Dialect) File {
	if d == "" {
		d = detect(path, data)
	}
	f := File{Dialect: d}
	var servers map[string]config.Server
	switch d {
	case Envs:
		f.Envs, f.Problems = config.ParseEnvs(data)
		return f
	case Project:
		var p config.Project
		p, f.Problems = config.ParseProject(string(data))
		servers = p.Servers
		f.Switches = p.Switches
	case Mcplace:
		var c config.Config
		c, f.Problems = config.Parse(data)
		servers = c.Servers
		f.Limits = c.Limits
	default:
		return translate(path, data, d).check()
	}
	root, _ := jsonc.Parse(data, foreignFile) // config has reported any error
	for _, n := range root.Get("mcpServers").Members() {
		if s, ok := servers[n.Key]; ok {
			f.Entries = append(f.Entries, Entry{Name: n.Key, Server: s, JSON: n})
		}
	}
	return f
}

// check sends the translated entries through config, and leads its problems back to their lines.
func (t *translation) check() File {
	servers := &node{Kind: jsonc.Object, Key: "mcpServers"}
	failed := map[string]bool{}
	for _, e := range t.entries {
		failed[e.out.Key] = failed[e.out.Key] || e.failed
		if !e.failed {
			servers.Items = append(servers.Items, e.out)
		}
	}
	text, lines := jsonc.Format(&node{Kind: jsonc.Object, Items: []*node{servers}}, "")
	c, problems := config.Parse([]byte(text))
	doubts := map[string][]Loss{} // what config warns of, such as another client's variable, may not work
	for i, p := range problems {
		if p.Line > 0 {
			problems[i].Line = lines[p.Line-1]
		}
		doubts[p.Server] = append(doubts[p.Server], Loss{Line: problems[i].Line, Message: p.Message})
	}

	f := File{Dialect: t.dialect, Problems: append(t.problems, problems...)}
	slices.SortStableFunc(f.Problems, func(a, b config.Problem) int { return a.Line - b.Line })
	f.Problems = slices.Compact(f.Problems)
	for _, e := range t.entries {
		if s, ok := c.Servers[e.out.Key]; ok && !failed[e.out.Key] && !t.failed {
			f.Entries = append(f.Entries, e.result(s, doubts[e.out.Key]))
		}
	}
	f.LeftOut = f.leftOut()
	return f
}

// result returns the entry, which config has read as s.
func (e *entry) result(s config.Server, doubts []Loss) Entry {
	return Entry{
		Name:         e.out.Key,
		Server:       s,
		JSON:         e.out,
		Confined:     e.confined,
		RootsImplied: e.rootsImplied,
		Losses:       slices.Concat(e.losses, doubts, e.t.losses),
		Variables:    slices.Compact(slices.Sorted(slices.Values(slices.Concat(e.passed, envRefs(e.out))))),
	}
}
