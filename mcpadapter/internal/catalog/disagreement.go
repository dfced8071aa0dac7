package catalog

import (
	"slices"
	"time"

	"github.com/mcplace/mcplace/placement"
)

// A disagreement says that a part of an entry's catalog has differed between
// two places. It takes the place of a listing that showed so and is gone.
type disagreement struct {
	Entry placement.ID `json:"entry"`
	Part  int          `json:"part"`
	Day   time.Time    `json:"day"`
}

// dependent returns the parts of an entry's catalog that are known to depend on
// the place: those on which its relevant listings differ, or earlier ones did.
func (r *record) dependent(entry placement.ID, relevant []*listing) Parts {
	var parts Parts
	for _, d := range r.Disagreements {
		if d.Entry == entry && !expired(d.Day) {
			parts |= 1 << d.Part
		}
	}
	for part := range numParts {
		witnesses := knowing(relevant, 1<<part)
		differs := func(l *listing) bool { return l.Parts[part] != witnesses[0].Parts[part] }
		if slices.ContainsFunc(witnesses, differs) {
			parts |= 1 << part
		}
	}
	return parts
}

// knowing returns the listings that have all these parts, which may be listings itself.
func knowing(listings []*listing, parts Parts) []*listing {
	lacks := func(l *listing) bool { return l.Parts.known()&parts != parts }
	if !slices.ContainsFunc(listings, lacks) {
		return listings
	}
	return slices.DeleteFunc(slices.Clone(listings), lacks)
}

// keepDisagreements is for a record that is being made without the listing gone.
// It notes each part on which that differs from another place among held, unless
// one of held says the same, and so goes on showing the difference.
func (r *record) keepDisagreements(gone *listing, held []listing) {
	var same, different Parts
	for _, other := range held {
		if other.Entry != gone.Entry || other.Variables.excludes(gone.Variables) {
			continue
		}
		both := gone.Parts.known() & other.Parts.known()
		for part, said := range gone.Parts {
			switch {
			case !both.has(part):
			case other.Parts[part] == said:
				same |= 1 << part
			case other.Place != gone.Place:
				different |= 1 << part
			}
		}
	}
	for part := range numParts {
		if different.has(part) && !same.has(part) {
			r.noteDisagreement(disagreement{Entry: gone.Entry, Part: part, Day: gone.Day})
		}
	}
}

// noteDisagreement is for a record that is being made. Of two on one part, the later stays.
func (r *record) noteDisagreement(d disagreement) {
	for i, old := range r.Disagreements {
		if old.Entry != d.Entry || old.Part != d.Part {
			continue
		}
		if d.Day.After(old.Day) {
			r.Disagreements[i] = d
		}
		return
	}
	r.Disagreements = append(r.Disagreements, d)
}
