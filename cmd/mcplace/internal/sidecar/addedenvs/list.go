package addedenvs

import (
	"fmt"
	"slices"
	"strings"

	"github.com/google/btree"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/search"
	"github.com/mcplace/mcplace/placement/config"
)

// A Row is an environment in a list.
type Row struct {
	// Key sorts as the list does. No PUT or DELETE changes that of another environment.
	Key string
	// Env must not be changed.
	Env *config.Env
}

func fileKey(position int) string { return fmt.Sprintf("%06d", position) }

// key sorts after every fileKey, and as byAge does.
func (e *entry) key() string {
	return "added " + e.added.UTC().Format("2006-01-02T15:04:05.000000000") + e.env.Name
}

// A labelled is a row in the list of one label.
type labelled struct {
	label string
	Row
}

// lists has the environments in force in order, once for each of their [labelsOf].
type lists struct {
	rows   *btree.BTreeG[labelled]
	counts map[string]int // by label; none is zero
	keys   map[*config.Env]string
}

func newLists() lists {
	const degree = 16
	less := func(a, b labelled) bool {
		if a.label != b.label {
			return a.label < b.label
		}
		return a.Key < b.Key
	}
	return lists{rows: btree.NewG(degree, less), counts: map[string]int{}, keys: map[*config.Env]string{}}
}

// labelsOf returns each [Filter.Label] that selects env.
func labelsOf(env *config.Env) []string {
	labels := []string{""}
	for key, value := range env.Labels {
		if strings.Contains(key, "=") { // a filter's key ends at its first
			continue
		}
		labels = append(labels, key+"="+value)
		if key != "" {
			labels = append(labels, key)
		}
	}
	return labels
}

func (l lists) add(row Row) {
	l.keys[row.Env] = row.Key
	for _, label := range labelsOf(row.Env) {
		l.rows.ReplaceOrInsert(labelled{label, row})
		l.counts[label]++
	}
}

// remove does nothing if env itself is not there.
func (l lists) remove(env *config.Env) {
	key, listed := l.keys[env]
	if !listed {
		return
	}
	delete(l.keys, env)
	for _, label := range labelsOf(env) {
		l.rows.Delete(labelled{label, Row{Key: key}})
		l.counts[label]--
		if l.counts[label] == 0 {
			delete(l.counts, label)
		}
	}
}

// ascend visits the rows of a label that come after a key, until visit returns false.
func (l lists) ascend(label, after string, visit func(Row) bool) {
	l.rows.AscendGreaterOrEqual(labelled{label, Row{Key: after + "\x00"}}, func(item labelled) bool {
		return item.label == label && visit(item.Row)
	})
}

// A Filter selects environments. The zero Filter selects all.
type Filter struct {
	// Label is a KEY or a KEY=VALUE.
	Label string
	// Search is in the name or id. It costs a look at each environment that has the Label.
	Search search.Text
	// Names are left out or, if OnlyNames is set, all others are. Each costs a look-up.
	Names     []string
	OnlyNames bool
}

func (f Filter) finds(env *config.Env) bool { return f.Search.In(env.Name, env.ID) }

// List returns the first environments in force, up to limit, that f selects and that come
// after a key: the file's, and then the added ones. Total is how many f selects in all.
func (r *Registry) List(f Filter, after string, limit int) (rows []Row, total int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	named := r.namedLocked(f)
	if f.OnlyNames {
		for env := range named {
			if key := r.lists.keys[env]; key > after {
				rows = append(rows, Row{Key: key, Env: env})
			}
		}
		slices.SortFunc(rows, func(a, b Row) int { return strings.Compare(a.Key, b.Key) })
		return rows[:min(len(rows), limit)], len(named)
	}
	r.lists.ascend(f.Label, after, func(row Row) bool {
		if len(rows) < limit && f.finds(row.Env) && !named[row.Env] {
			rows = append(rows, row)
		}
		return len(rows) < limit
	})
	return rows, r.countLocked(f) - len(named)
}

// namedLocked returns those of f.Names that its Label and Search select.
func (r *Registry) namedLocked(f Filter) map[*config.Env]bool {
	named := map[*config.Env]bool{}
	for _, name := range f.Names {
		for _, env := range r.inForce[name] {
			if env.Name == name && f.finds(env) && slices.Contains(labelsOf(env), f.Label) {
				named[env] = true
			}
		}
	}
	return named
}

// countLocked returns how many environments f's Label and Search select.
func (r *Registry) countLocked(f Filter) int {
	if f.Search.Empty() {
		return r.lists.counts[f.Label]
	}
	n := 0
	r.lists.ascend(f.Label, "", func(row Row) bool {
		if f.finds(row.Env) {
			n++
		}
		return true
	})
	return n
}

// Sources returns the environments of envs.json, which must not be changed, and how many added ones are in force.
func (r *Registry) Sources() (file config.Envs, added int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fileEnvs, len(r.lists.keys) - len(r.fileEnvs)
}

// Find returns the environments in force that have a name or id.
func (r *Registry) Find(nameOrID string) config.Envs {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.inForce.others(nameOrID, config.Env{})
}

// Route is [config.Envs.Route] among the environments in force, at the cost of its hops.
func (r *Registry) Route(env config.Env) (config.Route, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var hops config.Envs
	seen := map[*config.Env]bool{}
	for vias := []string{env.Via}; len(vias) > 0; vias = vias[1:] {
		for _, hop := range r.inForce[vias[0]] {
			if !seen[hop] {
				seen[hop] = true
				hops = append(hops, *hop)
				vias = append(vias, hop.Via)
			}
		}
	}
	return hops.Route(env)
}
