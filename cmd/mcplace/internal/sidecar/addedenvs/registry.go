// Package addedenvs keeps the environments that are added through the HTTP API,
// beside those of envs.json. They outlive a restart and an edit of the file, and
// one change costs the same however many others there are.
//
// A name that the file has is the file's. It cannot be added, and one that was
// added earlier is out of force for as long as the file has it.
package addedenvs

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/mcplace/mcplace/placement/config"
)

// A Fleet is where the environments are in force. Its methods are those of a reconcile.Loop.
type Fleet interface {
	Configure(config.Config, config.Envs)
	SetEnv(config.Env)
	RemoveEnv(name string)
	Probe(ctx context.Context, name string) error
}

// A Registry keeps a [Fleet] in step with a [Store] and the file. It is safe for concurrent use.
type Registry struct {
	store Store
	log   *slog.Logger
	fleet Fleet // set by Attach

	// changeMu is held from a change of the maps until the fleet has been told, so
	// that it hears of changes in order. The fleet's locks and mu come under it.
	changeMu sync.Mutex

	// mu guards the rest. No other lock is taken under it.
	mu    sync.Mutex
	file  map[string]bool // the names in envs.json
	added map[string]*entry
	// unreadable has the stored values that are left out, and why.
	unreadable map[string]error
	fileEnvs   config.Envs
	// inForce and lists have the same environments.
	inForce index
	lists   lists
}

// Open reads the stored environments. file is envs.json as it is now.
func Open(ctx context.Context, store Store, file config.Envs, log *slog.Logger) (*Registry, error) {
	values, err := store.All(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the added environments: %w", err)
	}
	r := &Registry{store: store, log: log, added: map[string]*entry{}, unreadable: map[string]error{}, inForce: index{}, lists: newLists()}
	for name, value := range values {
		r.record(name, value)
	}
	r.setFile(file)
	return r, nil
}

// Attach keeps a fleet that began with [Registry.Beside] in step from now on. Call it once, before any change.
func (r *Registry) Attach(fleet Fleet) {
	r.fleet = fleet
	r.store.Follow(r)
}

// Beside returns the fleet that a file would make: its own environments, and then
// the added ones in the order in which they came.
func (r *Registry) Beside(file config.Envs) config.Envs {
	r.mu.Lock()
	added := maps.Clone(r.added)
	r.mu.Unlock()
	for _, env := range file {
		delete(added, env.Name)
	}
	all := slices.Clone(file)
	for _, e := range slices.SortedFunc(maps.Values(added), byAge) {
		all = append(all, e.env)
	}
	return all
}

func byAge(a, b *entry) int {
	return cmp.Or(a.added.Compare(b.added), cmp.Compare(a.env.Name, b.env.Name))
}

// Configure gives the fleet an edit of the files, and keeps the added environments in it.
func (r *Registry) Configure(cfg config.Config, file config.Envs) {
	r.changeMu.Lock()
	defer r.changeMu.Unlock()
	r.setFile(file)
	r.fleet.Configure(cfg, r.Beside(file))
}

func (r *Registry) setFile(file config.Envs) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.file = make(map[string]bool, len(file))
	r.fileEnvs = file
	r.inForce = index{}
	r.lists = newLists()
	for i := range file {
		r.file[file[i].Name] = true
		r.enforceLocked(Row{Key: fileKey(i), Env: &file[i]})
	}
	for name, e := range r.added {
		if !r.file[name] {
			r.enforceLocked(Row{Key: e.key(), Env: &e.env})
		}
	}
}

func (r *Registry) enforceLocked(row Row) {
	r.inForce.add(row.Env)
	r.lists.add(row)
}

// Apply puts what the store has for a name in force. A nil value stands for none.
func (r *Registry) Apply(name string, value []byte) {
	r.changeMu.Lock()
	defer r.changeMu.Unlock()
	e, inFile := r.record(name, value)
	switch {
	case inFile: // the file's stays
	case e == nil:
		r.fleet.RemoveEnv(name)
	default:
		r.fleet.SetEnv(e.env)
	}
}

// Reset is [Registry.Apply] for all that the store has, after changes have been missed.
func (r *Registry) Reset(values map[string][]byte) {
	r.mu.Lock()
	known := slices.AppendSeq(slices.Collect(maps.Keys(r.added)), maps.Keys(r.unreadable))
	r.mu.Unlock()
	for _, name := range known {
		if values[name] == nil {
			r.Apply(name, nil)
		}
	}
	for _, name := range oldestFirst(values) {
		r.Apply(name, values[name])
	}
}

// record enters a stored value in the maps. It returns a nil entry for one that
// is absent or cannot be read: nothing may run by a form that has been replaced.
func (r *Registry) record(name string, value []byte) (e *entry, inFile bool) {
	var err error
	if value != nil {
		e, err = decode(name, value)
	}
	if err != nil {
		r.log.Error("an added environment is left out", "error", err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if old := r.added[name]; old != nil {
		r.inForce.remove(&old.env)
		r.lists.remove(&old.env)
	}
	delete(r.added, name)
	delete(r.unreadable, name)
	if err != nil {
		r.unreadable[name] = err
	}
	if e != nil {
		r.added[name] = e
	}
	if e != nil && !r.file[name] {
		r.enforceLocked(Row{Key: e.key(), Env: &e.env})
	}
	return e, r.file[name]
}

// Has reports whether the environment that is in force under a name is an added one.
func (r *Registry) Has(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.added[name] != nil && !r.file[name]
}

// InFile reports whether envs.json has a name.
func (r *Registry) InFile(name string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.file[name]
}

// Problems names the added environments that are not in force.
func (r *Registry) Problems() []config.Problem {
	r.mu.Lock()
	defer r.mu.Unlock()
	var problems []config.Problem
	for name := range r.file {
		if r.added[name] != nil {
			message := fmt.Sprintf("environment %q hides one that was added through the HTTP API: rename it, or DELETE that one", name)
			problems = append(problems, config.Problem{Severity: config.SeverityWarning, Server: name, Message: message})
		}
	}
	for name, err := range r.unreadable {
		problems = append(problems, config.Problem{Severity: config.SeverityError, Server: name, Message: err.Error()})
	}
	slices.SortFunc(problems, func(a, b config.Problem) int { return cmp.Compare(a.Server, b.Server) })
	return problems
}
