package catalog

import (
	"slices"
	"time"

	"github.com/mcplace/mcplace/placement"
)

const (
	// maxListings and maxRecordBytes bound a record. Its latest listing is kept
	// whatever its size, which the connection has bounded.
	maxListings    = 128
	maxRecordBytes = 8 << 20
	// recordTTL is how long a listing or a disagreement counts after it was last seen.
	recordTTL = 30 * 24 * time.Hour
	// failureTTL is how long no instance is started for a list that has failed.
	failureTTL = 10 * time.Minute
)

// failedList stands, in an answer, for a list that is unknown and not worth a start. It reads as empty.
var failedList = placement.ID{0: 1}

// A record is what one server has said in its locations. It is replaced, never changed.
type record struct {
	Listings      []listing                 `json:"listings"` // the latest first
	Disagreements []disagreement            `json:"disagreements,omitempty"`
	Contents      map[placement.ID]*content `json:"contents"` // of the listings, by digest

	size int // about the bytes that it takes
}

// A listing is what an instance said in one place.
type listing struct {
	origin
	Variables variables `json:"variables,omitzero"`
	Day       time.Time `json:"day"` // when it was last said
	Parts     digests   `json:"parts"`

	// run is the id of the run that said it, or 0 if it comes from storage.
	run uint64
	// failed are the unknown lists that the run had failed to read at failedAt. They are not stored.
	failed   Parts
	failedAt time.Time
}

// failing returns the lists that have failed within failureTTL.
func (l *listing) failing() Parts {
	if time.Since(l.failedAt) > failureTTL {
		return 0
	}
	return l.failed
}

// A query asks what an instance would say.
type query struct {
	origin
	environ environ
	// unplaced is true for an instance that cannot run, so that its Definition says nothing of its machine.
	unplaced bool
}

func today() time.Time { return time.Now().UTC().Truncate(24 * time.Hour) }

func expired(day time.Time) bool { return time.Since(day) > recordTTL }

// relevant returns the listings of q's entry that were made with q's variables, the latest first.
func (r *record) relevant(q query) []*listing {
	found := make([]*listing, 0, len(r.Listings))
	var matched variables // the last that did, which spares most of the hashing
	for i := range r.Listings {
		l := &r.Listings[i]
		if l.Entry != q.Entry || expired(l.Day) {
			continue
		}
		if l.Variables.Digest == matched.Digest || l.Variables.match(q.environ) {
			matched = l.Variables
			found = append(found, l)
		}
	}
	return found
}

// answer returns what is known of each part of the catalog that q asks for: what
// was said in its own place, or else what other places prove.
func (r *record) answer(q query) digests {
	listings := r.relevant(q)
	var own listing
	for _, l := range listings {
		if l.Place == q.Place && (q.unplaced || l.Definition == q.Definition) {
			own = *l
			break
		}
	}
	parts := own.Parts
	known := parts.known()
	if known == AllParts {
		return parts
	}
	dependent := r.dependent(q.Entry, listings)
	for part := range numParts {
		if known.has(part) {
			continue
		}
		witnesses := knowing(listings, 1<<part)
		failsEverywhere := len(witnesses) == 0 && enough(failures(listings, part), q.Repository)
		switch {
		case !dependent.has(part) && enough(witnesses, q.Repository):
			parts[part] = witnesses[0].Parts[part]
		case own.failing().has(part) || failsEverywhere:
			parts[part] = failedList
		}
	}
	return parts
}

// failures returns the listings in which a part is failing.
func failures(listings []*listing, part int) []*listing {
	var found []*listing
	for _, l := range listings {
		if l.failing().has(part) {
			found = append(found, l)
		}
	}
	return found
}

// enough reports whether what these listings agree on holds for a place in a
// repository. That takes two places. If all are in one repository, they may
// agree on something of its own, so they speak only for that one.
func enough(witnesses []*listing, repository string) bool {
	if len(witnesses) == 0 {
		return false
	}
	first := witnesses[0]
	twoPlaces := slices.ContainsFunc(witnesses, func(l *listing) bool { return l.Place != first.Place })
	twoRepositories := slices.ContainsFunc(witnesses, func(l *listing) bool { return l.Repository != first.Repository })
	return twoPlaces && (twoRepositories || first.Repository == repository)
}

// with returns the record with a listing that was made with env, and whose
// parts are cs. It returns r itself if that has the listing already.
func (r *record) with(l listing, cs contents, env environ) *record {
	others := r.relevant(query{origin: l.origin, environ: env})
	if slices.ContainsFunc(others, l.equal) {
		return r
	}
	next := &record{Listings: []listing{l}, Disagreements: slices.Clone(r.Disagreements)}
	for i := range r.Listings {
		old := &r.Listings[i]
		superseded := old.Place == l.Place && slices.Contains(others, old)
		if !superseded && !expired(old.Day) {
			next.Listings = append(next.Listings, *old)
		}
		// A run may correct itself, as one does that adds tools after its handshake.
		// Listings that came after old do not count against it: they may be about to.
		if superseded && old.run != l.run {
			next.keepDisagreements(old, append([]listing{l}, r.Listings[i+1:]...))
		}
	}
	next.fill(func(part int, id placement.ID) *content {
		if c := r.Contents[id]; c != nil {
			return c
		}
		if id == (placement.ID{}) {
			return nil
		}
		return cs[part] // only l's can be new
	})
	return next
}

func (l *listing) equal(other *listing) bool {
	sameSource := l.origin == other.origin && l.Variables.Digest == other.Variables.Digest
	sameParts := l.Parts == other.Parts && l.failing() == other.failing()
	return sameSource && sameParts && l.Day.Equal(other.Day)
}

// fill completes a record that is being made. It gives it the contents of its
// listings, and drops what is beyond the bounds.
func (r *record) fill(find func(part int, id placement.ID) *content) {
	r.Contents = map[placement.ID]*content{}
	for i, l := range r.Listings {
		size := r.size
		for _, name := range l.Variables.Names {
			size += len(name)
		}
		var added contents
		for part, id := range l.Parts {
			if c := find(part, id); c != nil && r.Contents[id] == nil {
				added[part] = c
				size += c.size()
			}
		}
		if i == maxListings || i > 0 && size > maxRecordBytes {
			for _, evicted := range r.Listings[i:] {
				r.keepDisagreements(&evicted, r.Listings[:i])
			}
			r.Listings = r.Listings[:i]
			break
		}
		r.size = size
		for part, c := range added {
			if c != nil {
				r.Contents[l.Parts[part]] = c
			}
		}
	}
	r.Disagreements = slices.DeleteFunc(r.Disagreements, func(d disagreement) bool {
		inUse := slices.ContainsFunc(r.Listings, func(l listing) bool { return l.Entry == d.Entry })
		return !inUse || expired(d.Day)
	})
}

// table returns the table of these parts, or nil if none is known.
func (r *record) table(parts digests, prefix string) *RouteTable {
	var cs contents
	for part, id := range parts {
		cs[part] = r.Contents[id]
		if id == failedList {
			cs[part] = &content{Declared: part == int(Resources)} // only a declared list is asked for
		}
	}
	if cs == (contents{}) {
		return nil
	}
	return newTable(cs, prefix)
}

// changesOtherPlaces reports whether next, which is r with a listing for q, tells an
// instance in another place anything else: in q's repository, or in another.
func (r *record) changesOtherPlaces(next *record, q query) bool {
	// A difference also ends what the places of some third repository have agreed on.
	if r.dependent(q.Entry, r.relevant(q)) != next.dependent(q.Entry, next.relevant(q)) {
		return true
	}
	sibling := q
	sibling.Place = placement.ID{}
	stranger := sibling
	stranger.Repository = "\x00" // no directory is called so
	return slices.ContainsFunc([]query{sibling, stranger}, func(q query) bool { return r.answer(q) != next.answer(q) })
}
