package catalog

import (
	"context"
	"slices"
	"sync"

	"github.com/mcplace/mcplace/internal/serverkey"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
)

// A serverEntry is a server's record in memory.
type serverEntry struct {
	key string // a key of [serverkey.Of]; never changes
	// updateMu lets one goroutine at a time make the next record. It is held while
	// storage is read, and is taken before Cache.mu.
	updateMu sync.Mutex

	// Cache.mu guards the rest.

	// record is nil until storage has been read.
	record *record
	// queue holds the listings that record lacks, the earliest first.
	queue []report
	// unsaved is true while storage lacks record, and saving while a goroutine writes it.
	unsaved bool
	saving  bool
	// holds counts those who work on the entry. While there is one, it stays in Cache.servers.
	holds int
	// evict is true if it is to leave when the last of them is done.
	evict bool
}

// A report is a listing on its way into a record.
type report struct {
	in   placement.Instance
	last *LastCatalog
}

// recordOf returns the record of an instance's server, with all that has been put.
func (c *Cache) recordOf(ctx context.Context, in *placement.Instance) *record {
	key := serverkey.Of(in.Slot)
	r, ok := c.settled.Load(key)
	if !ok {
		c.mu.Lock()
		entry := c.holdLocked(key)
		c.mu.Unlock()
		defer c.release(entry)
		r = c.update(ctx, entry, in)
	}
	if !c.opts.Recorded(in) {
		return &record{}
	}
	return r
}

// holdLocked returns a server's entry, which stays in memory until [Cache.release].
func (c *Cache) holdLocked(key string) *serverEntry {
	entry := c.servers[key]
	if entry == nil {
		entry = &serverEntry{key: key}
		c.servers[key] = entry
	}
	entry.holds++
	return entry
}

// release ends a hold. It makes room for the entry by dropping any others, which storage still has.
func (c *Cache) release(entry *serverEntry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry.holds--
	if entry.evict {
		c.evictLocked(entry.key)
	}
	for key, other := range c.servers {
		if len(c.servers) <= maxRecords && c.size <= maxTotalBytes {
			return
		}
		if other != entry && other.holds == 0 {
			c.evictLocked(key)
		}
	}
}

// evictLocked drops a server's entry from memory, as soon as nobody holds it.
func (c *Cache) evictLocked(key string) {
	entry := c.servers[key]
	switch {
	case entry == nil:
	case entry.holds > 0:
		entry.evict = true
	default:
		c.size -= entry.record.size // each holder has made sure of a record
		delete(c.servers, key)
		c.settled.Delete(key)
	}
}

// update returns the record of a held entry, once that has been read and has the queued listings.
func (c *Cache) update(ctx context.Context, entry *serverEntry, in *placement.Instance) *record {
	r, changedIn := c.applyQueue(ctx, entry, in)
	if slices.Contains(changedIn, lease.Location{}) {
		c.opts.Changed(entry.key)
		return r
	}
	for _, at := range changedIn {
		c.opts.ChangedAt(at)
	}
	return r
}

// applyQueue also returns the locations whose answers have changed. The zero Location stands for all.
func (c *Cache) applyQueue(ctx context.Context, entry *serverEntry, in *placement.Instance) (r *record, changedIn []lease.Location) {
	entry.updateMu.Lock()
	defer entry.updateMu.Unlock()
	c.mu.Lock()
	r = entry.record
	queue := entry.queue
	c.mu.Unlock()

	if r == nil {
		r = c.read(ctx, entry.key, in)
	}
	before := r
	for _, report := range queue {
		l := report.last.listing
		l.Repository = c.origin(&report.in).Repository
		l.run = report.last.run.id
		env := report.last.run.environ
		next := r.with(l, report.last.Table.contents, env)
		q := query{origin: l.origin, environ: env}
		switch {
		case next == r:
		case r.changesOtherPlaces(next, q):
			changedIn = append(changedIn, lease.Location{})
		case r.answer(q) == next.answer(q):
		case directory(&report.in) == "": // its place is a whole machine
			changedIn = append(changedIn, lease.Location{})
		default:
			changedIn = append(changedIn, report.in.Location)
		}
		r = next
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if entry.record != nil {
		c.size -= entry.record.size
	}
	c.size += r.size
	entry.record = r
	entry.queue = append([]report(nil), entry.queue[len(queue):]...) // a copy, which lets go of those
	entry.unsaved = entry.unsaved || r != before
	if len(entry.queue) == 0 {
		c.settled.Store(entry.key, r)
	}
	return r, changedIn
}

// save writes a held entry's record until it has written the latest, unless
// another goroutine does. So a burst of listings takes few writes.
func (c *Cache) save(ctx context.Context, entry *serverEntry, k keeper) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.opts.Storage == nil || entry.saving {
		return
	}
	entry.saving = true
	for entry.unsaved {
		entry.unsaved = false
		latest := entry.record
		c.mu.Unlock()
		if err := c.write(ctx, entry.key, k, latest); err != nil {
			c.opts.Logger.Warn("a catalog could not be cached", "server", entry.key, "error", err)
		}
		c.mu.Lock()
	}
	entry.saving = false
}
