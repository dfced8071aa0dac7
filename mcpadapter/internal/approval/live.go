package approval

import (
	"maps"
	"slices"
	"time"

	"github.com/mcplace/mcplace/internal/serverkey"
	"github.com/mcplace/mcplace/mcpadapter/internal/catalog"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// A listing is the tools that one slot's instance has last listed. A record keeps
// only the last few versions of a tool, while a server's instances may list any
// number. Those can be reviewed and approved from their listings, and so take no
// room in storage until they are approved.
type listing struct {
	tools   []*catalog.Item
	mode    config.Approval
	project bool // whether the server is a project's
	seen    time.Time
}

func compareSeen(x, y listing) int { return x.seen.Compare(y.seen) }

// setLiveLocked notes a slot's listing, unless the slot is empty by now.
func (s *Store) setLiveLocked(key string, slot placement.Slot, l listing) {
	// Asked under the lock, so that nothing is noted after the slot's last Remove.
	if !s.opts.Placed(slot) {
		s.removeLocked(key, slot)
		return
	}
	if s.live[key] == nil {
		s.live[key] = map[placement.Slot]listing{}
		s.idle = slices.DeleteFunc(s.idle, func(idle string) bool { return idle == key })
	}
	s.live[key][slot] = l
}

// Remove forgets a slot's listing, unless the slot has been placed again.
func (s *Store) Remove(slot placement.Slot) {
	key := serverkey.Of(slot)
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, listed := s.live[key][slot]; listed && !s.opts.Placed(slot) {
		s.removeLocked(key, slot)
	}
}

func (s *Store) removeLocked(key string, slot placement.Slot) {
	delete(s.live[key], slot)
	if len(s.live[key]) > 0 {
		return
	}
	delete(s.live, key)
	if slot.Source == placement.SourceProject {
		s.noteIdleLocked(key)
	}
}

// distinctListings returns the earliest of each list that a server's instances have, the earliest first.
func (s *Store) distinctListings(key string) []listing {
	earliest := map[*catalog.Item]listing{} // equal lists share their items, so the first stands for its list
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range s.live[key] {
		if len(l.tools) == 0 {
			continue
		}
		if other, known := earliest[l.tools[0]]; !known || l.seen.Before(other.seen) {
			earliest[l.tools[0]] = l
		}
	}
	return slices.SortedFunc(maps.Values(earliest), compareSeen)
}

// liveVersions returns the distinct versions that a server's instances list, by
// tool. Each has the earliest time at which it was seen, and the earliest is first.
func (s *Store) liveVersions(key string) map[string][]Version {
	known := map[string]bool{} // by fingerprint
	live := map[string][]Version{}
	for _, l := range s.distinctListings(key) {
		for _, tool := range l.tools {
			if known[tool.Fingerprint] {
				continue
			}
			known[tool.Fingerprint] = true
			v := newVersion(tool, l.seen)
			if tool.Fault != nil {
				v.Fault = tool.Fault.Error()
			}
			live[tool.OwnName] = append(live[tool.OwnName], v)
		}
	}
	return live
}

// forReview returns a tool's history as a review should see it: led by a live
// version that awaits approval, if there is one. T may be nil, and is not changed.
func (t *toolRecord) forReview(live []Version, mode config.Approval) *toolRecord {
	if len(live) == 0 {
		return t
	}
	shown := &toolRecord{}
	if t != nil {
		shown.Versions = slices.Clone(t.Versions)
	}
	var proposals []Version
	for _, v := range live {
		if i := shown.index(v.Fingerprint); i >= 0 {
			v = shown.Versions[i]
		}
		if !v.accepted(mode) && v.Fault == "" {
			proposals = append(proposals, v)
		}
	}
	switch {
	case len(proposals) > 0:
		// The last listed goes first if it is one of them.
		lastListed := slices.IndexFunc(proposals, func(v Version) bool { return shown.index(v.Fingerprint) == 0 })
		next := proposals[max(lastListed, 0)]
		shown.remove(next.Fingerprint)
		shown.Versions = slices.Insert(shown.Versions, 0, next)
	case t == nil:
		shown.Versions = live
	}
	return shown
}
