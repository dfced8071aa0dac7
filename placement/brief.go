package placement

import (
	"slices"
	"strings"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement/internal/fleet"
)

const (
	// maxListed is the largest fleet that a [Table.Brief] reason lists.
	maxListed = 10
	// maxNamed is the most machines that it names of a larger one.
	maxNamed = 5
)

// listsFleet reports whether the reasons in Instance and Session end with the list of machines.
func (t *Table) listsFleet() bool {
	return !t.Brief || t.placer.index.Len() <= maxListed
}

// finish turns each noMachine into an [Unplaced], as Instance and Session show it.
func (t *Table) finish(instances []Instance) {
	if t.listsFleet() {
		t.placer.finish(instances)
		return
	}
	for i := range instances {
		in := &instances[i]
		if why, ok := in.Connect.(*noMachine); ok {
			in.Cause = why.cause
			in.Connect = &Unplaced{why.reason + sentence("It could run on", why.candidates) + sentence("This session also works on", t.otherWork(in))}
		}
	}
}

// otherWork returns a few machines that an instance's session works on, but for
// the one that the instance has asked for. An instance that sessions share has
// none, since no session may hear of another's.
func (t *Table) otherWork(in *Instance) []string {
	s := t.sessions[in.Session]
	if in.Session == "" || s == nil {
		return nil
	}
	var states []string
	for _, nameOrID := range s.work {
		if len(states) == maxNamed {
			break
		}
		name := lease.Host
		state := fleet.Online
		if t.placer.find(nameOrID) != t.placer.host {
			m, err := t.placer.index.Find(nameOrID)
			if err != nil {
				continue
			}
			name = m.Name
			state = m.State
		}
		if text := stateText(name, state); name != in.RunsOn && !slices.Contains(states, text) {
			states = append(states, text)
		}
	}
	return states
}

func stateText(name string, state fleet.State) string { return name + " (" + string(state) + ")" }

// sentence returns a further sentence of a reason, or nothing if there are no machines to name.
func sentence(lead string, machines []string) string {
	if len(machines) == 0 {
		return ""
	}
	return ". " + lead + ": " + strings.Join(machines, ", ")
}

// touchHomeless touches the sessions' own entries that have no place, since
// their brief reasons name the machines that those sessions work on.
func (u *update) touchHomeless(sessions []string) {
	for _, name := range sessions {
		for _, e := range u.table.sessions[name].entries {
			if _, homeless := u.table.homeless[e]; homeless && e.users == nil {
				u.touch(e)
			}
		}
	}
}
