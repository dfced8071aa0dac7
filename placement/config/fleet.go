package config

import (
	"fmt"
	"slices"
)

// maxHops bounds a chain of vias.
const maxHops = 16

// A fleet is the environments while they are checked against each other.
type fleet struct {
	envs    Envs
	last    map[string]Env // the last good forms
	sources map[string]envSource
	// byKey has envs by name and by id, as of the last index.
	byKey map[string]Envs
}

func (f *fleet) index() {
	f.byKey = make(map[string]Envs, len(f.envs))
	for i, env := range f.envs {
		for _, key := range []string{env.Name, env.ID} {
			switch others := f.byKey[key]; {
			case key == "":
			case others == nil:
				f.byKey[key] = f.envs[i : i+1 : i+1]
			case others[len(others)-1].Name != env.Name:
				f.byKey[key] = append(others, env)
			}
		}
	}
}

// find is [Envs.Find] at a cost that does not grow with the fleet.
func (f *fleet) find(nameOrID string) (Env, error) { return f.byKey[nameOrID].Find(nameOrID) }

// An envSource is where an environment came from.
type envSource struct {
	*reader
	node *node
}

// add reads an environment, and takes its last good form if it has an error.
func (f *fleet) add(r *reader, n *node) {
	env := r.readEnv(n)
	if !r.failed {
		f.envs = append(f.envs, env)
	} else if last, known := f.last[n.Key]; known {
		f.envs = append(f.envs, last)
	}
	f.sources[n.Key] = envSource{r, n}
}

// repairRoutes leaves only environments that can be reached. It blames a via that
// was edited before one that was not, which the first may have broken.
func (f *fleet) repairRoutes() {
	if !slices.ContainsFunc(f.envs, func(env Env) bool { return !env.direct() }) {
		f.index()
		return
	}
	for {
		changed := f.revertBadVias(true)
		if !changed {
			changed = f.revertBadVias(false)
		}
		if !changed {
			return
		}
	}
}

// revertBadVias takes back, or leaves out, the environments whose own via is at fault,
// and reports whether there was one.
func (f *fleet) revertBadVias(editedOnly bool) (changed bool) {
	f.index()
	next := slices.Grow(Envs(nil), len(f.envs))
	for _, env := range f.envs {
		last, known := f.last[env.Name]
		edited := !known || last.Via != env.Via
		problem := f.viaError(env)
		if problem == "" || editedOnly && !edited {
			next = append(next, env)
			continue
		}
		changed = true
		d := f.sources[env.Name]
		at := d.node
		if via := at.Get("via"); via != nil {
			at = via
		}
		d.errorf(at, "%s", problem)
		if known && edited {
			next = append(next, last)
		}
	}
	f.envs = next
	return changed
}

// viaError says what is wrong with env's own via. A fault further on is another's.
func (f *fleet) viaError(env Env) string {
	hop := env
	for n := 0; !hop.direct(); n++ {
		next, err := f.find(hop.Via)
		source, defined := f.sources[hop.Via]
		switch {
		case err != nil && n > 0:
			return ""
		case err != nil && defined && source.failed:
			return fmt.Sprintf(`"via" names %q, which has an error: fix that first`, hop.Via)
		case err != nil:
			return fmt.Sprintf(`"via" must name one environment that loads, but %s`, err)
		case next.Name == env.Name:
			return `"via" leads in a circle: one environment must be reached from the host`
		case n == maxHops:
			return fmt.Sprintf(`"via" leads into a circle, or through more than %d environments`, maxHops)
		}
		hop = next
	}
	return ""
}

// warnOfAmbiguity follows repairRoutes, which has left the index true.
func (f *fleet) warnOfAmbiguity() {
	for _, env := range f.envs {
		if env.ID == "" {
			continue
		}
		if _, err := f.find(env.ID); err != nil {
			d := f.sources[env.Name]
			d.warnf(d.node, `%s: give it another "id"`, err)
		}
	}
}
