package catalog

import (
	"context"

	"github.com/mcplace/mcplace/internal/mcp/capability"
	"github.com/mcplace/mcplace/internal/notify"
	"github.com/mcplace/mcplace/internal/serverkey"
	"github.com/mcplace/mcplace/placement"
)

// A start is that of an instance whose catalog is awaited. It is never changed.
type start struct {
	origin
	environ   environ
	variables placement.ID  // the digest of those that its entry names
	ended     chan struct{} // closed at its end
}

// serverStarts are the starts of one server's instances. There is at least one.
type serverStarts struct {
	bySlot map[placement.Slot]*start
	ended  notify.Broadcast // fires at the end of each
}

// of returns a slot's start, or nil. S may be nil.
func (s *serverStarts) of(slot placement.Slot) *start {
	if s == nil {
		return nil
	}
	return s.bySlot[slot]
}

// A Reliance says which starts of other instances may take the place of an instance's own.
type Reliance int

const (
	// OnNone relies on no other start.
	OnNone Reliance = iota
	// OnSamePlace relies on a start in the same place, whose catalog will do.
	OnSamePlace
	// OnAny also relies on starts elsewhere, whose catalogs will do if they agree.
	OnAny
)

// ClaimStart lets a caller start an instance to learn these parts of its catalog.
// Call release when the start is over and its catalog is put. While the slot is
// claimed, or others are whose starts it may rely on, release is nil, and retry
// is closed when one of those has ended.
func (c *Cache) ClaimStart(ctx context.Context, in *placement.Instance, need Parts, reliance Reliance) (release func(), retry <-chan struct{}) {
	s, _ := c.opts.Session(in.Session)
	own := &start{
		origin:    c.origin(in).forClient(capability.Lacking(s.Capabilities)),
		ended:     make(chan struct{}),
		environ:   s.Environ,
		variables: newVariables(namedVariables(in.Entry), s.Environ).Digest,
	}
	if !c.Cacheable(in) {
		reliance = OnNone
	}
	var witnesses []*listing
	if reliance == OnAny {
		known := c.recordOf(ctx, in)
		listings := known.relevant(query{origin: own.origin, environ: s.Environ})
		witnesses = knowing(listings, need)
		if known.dependent(own.Entry, listings)&need != 0 {
			reliance = OnSamePlace
		}
	}

	slot := in.Slot
	key := serverkey.Of(slot)
	c.mu.Lock()
	defer c.mu.Unlock()
	starts := c.starts[key]
	if starts == nil {
		starts = &serverStarts{bySlot: map[placement.Slot]*start{}}
		c.starts[key] = starts
	}
	if earlier := starts.bySlot[slot]; earlier != nil {
		return nil, earlier.ended
	}
	if ended := starts.covering(own, reliance, witnesses); ended != nil {
		return nil, ended
	}
	starts.bySlot[slot] = own
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(starts.bySlot, slot)
		if len(starts.bySlot) == 0 {
			delete(c.starts, key)
		}
		close(own.ended)
		starts.ended.Fire()
	}, nil
}

// covering returns nil unless the starts under way, with the listings of these witnesses,
// may tell all that own would. The channel is closed when one of them ends. It needs Cache.mu.
func (s *serverStarts) covering(own *start, reliance Reliance, witnesses []*listing) <-chan struct{} {
	if reliance == OnNone {
		return nil
	}
	awaited := false
	for _, other := range s.bySlot {
		if other.Entry != own.Entry || other.variables != own.variables {
			continue
		}
		if other.Place == own.Place && other.Definition == own.Definition {
			return other.ended
		}
		awaited = true
		witnesses = append(witnesses, &listing{origin: other.origin})
	}
	if reliance == OnAny && awaited && enough(witnesses, own.Repository) {
		return s.ended.Next()
	}
	return nil
}
