package catalog

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/internal/mcp/capability"
	"github.com/mcplace/mcplace/internal/serverkey"
	"github.com/mcplace/mcplace/internal/syncmap"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/lease/secret"
	"github.com/mcplace/mcplace/mcpadapter/internal/storage"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// Options configure a [Cache]. All but Storage are needed.
type Options struct {
	// Storage keeps catalogs across restarts. If it is nil, they last as long as the Cache.
	Storage storage.Bucket
	// Logger gets failures of storage.
	Logger *slog.Logger
	// Go runs a function in the background with a context that ends when the
	// Cache's owner closes. After that it may drop the function.
	Go func(func(context.Context))
	// Changed is called with a key of [serverkey.Of], under no lock, when the lists
	// of that server's instances that do not run may have changed.
	Changed func(server string)
	// ChangedAt is called in its place when that is so in one location alone.
	ChangedAt func(lease.Location)
	// Placed reports whether a slot has an instance. It alone is called under
	// Cache.mu. No function here may call the Cache.
	Placed func(placement.Slot) bool
	// Session returns a session as it is at present, or false if it has ended.
	Session func(name string) (lease.Session, bool)
	// Recorded reports whether the tools of an instance's server are on record for
	// approval. A cached catalog is used only if they are: otherwise the server
	// would not be started to list them, and none could be approved.
	Recorded func(*placement.Instance) bool
	// Personal reports whether an instance may be given a login of its session's own.
	Personal func(placement.Instance) bool
	// HasEnv reports whether the fleet has an environment of this name.
	HasEnv func(name string) bool
}

// A Cache holds the last catalog of each slot, and for each server a record of
// what it has said where, for the instances that have yet to run. It is safe for
// concurrent use.
type Cache struct {
	opts Options
	// runs counts them, to give each its id.
	runs atomic.Uint64

	// These three are written under mu, and read with no lock.
	last syncmap.Map[placement.Slot, *LastCatalog]
	// repositories spares a placed slot a second look at the disk.
	repositories syncmap.Map[placement.Slot, string]
	// settled has the record of each entry in servers that has one, and an empty queue.
	settled syncmap.Map[string, *record]

	// mu guards what follows, and each serverEntry. It is never held while a catalog
	// is parsed, a record is searched or a disk is used.
	mu sync.Mutex
	// servers is by the key of [serverkey.Of]. An empty record spares the next read of storage.
	servers map[string]*serverEntry
	// size is the sum of the sizes of their records.
	size int
	// starts are those under way for the sake of a catalog, by the key of [serverkey.Of].
	starts map[string]*serverStarts

	// storageMu is held for reading by a write of a record and its contents, and for
	// writing by Prune, which would take contents that have no record yet for unused.
	storageMu sync.RWMutex
	// growth is about how many bytes storage has gained since the last Prune.
	growth atomic.Int64
}

// A LastCatalog is what a slot's own instance last listed. It is not changed after
// [Cache.Put]. It outlasts the run, and so keeps nothing of its connection alive.
type LastCatalog struct {
	// Table covers every part, with an unread list empty, so that the slot is
	// neither waited for nor started again for one.
	Table *RouteTable

	conn     weak.Pointer[connect.Conn]
	listed   weak.Pointer[connect.Catalog] // the very value that conn returned
	approval config.Approval               // of the instance when it was parsed
	lacks    capability.Set                // what its server was told that the client lacks
	listing  listing                       // without its Repository, which takes a disk
	run      *run
	personal bool // by its connection's word, which holds if a driver has hidden the Connector's
}

// From reports whether l, which may be nil, was listed by this connection.
func (l *LastCatalog) From(conn *connect.Conn) bool { return l != nil && l.conn.Value() == conn }

// Current reports whether l, which may be nil, stands for what an instance lists.
// A connection replaces its catalog only when that differs, so pointers tell.
func (l *LastCatalog) Current(in *placement.Instance, listed *connect.Catalog) bool {
	if l == nil || l.listed.Value() != listed {
		return false
	}
	return l.approval == in.Entry.Approval && l.Table.Prefix == in.Entry.ToolPrefix(in.Server)
}

// A run is what the listings of one connection have in common.
type run struct {
	id uint64 // never 0
	// vars and environ are those of the slot's session at the start.
	vars    map[string]secret.Value
	environ environ
	// orphan is true if they are unknown, because the session had ended.
	orphan bool
	called atomic.Bool
}

// NoteCall says that the instance is about to get a call. What it lists after
// that may be its session's doing, and is cached for no other.
func (l *LastCatalog) NoteCall() {
	if !l.run.called.Load() {
		l.run.called.Store(true)
	}
}

// NewCache returns an empty Cache. It reads storage only when it is asked for a catalog.
func NewCache(opts Options) *Cache {
	return &Cache{
		opts:    opts,
		servers: map[string]*serverEntry{},
		starts:  map[string]*serverStarts{},
	}
}

// Cacheable reports whether an instance's catalog can outlast its slot. That of
// one with a user's own credentials cannot, nor that of one which knows its lease.
func (c *Cache) Cacheable(in *placement.Instance) bool {
	return len(in.Entry.SessionVars()) == 0 && !in.Entry.InProcess && !c.opts.Personal(*in)
}

// Last returns what [Cache.Put] was last given for a slot, or nil. It takes no lock.
func (c *Cache) Last(slot placement.Slot) *LastCatalog {
	last, _ := c.last.Load(slot)
	return last
}

// Parse returns what an instance lists, ready for [Cache.Put]. It shares each
// list with all that are equal, and uses no disk.
func (c *Cache) Parse(in *placement.Instance, conn *connect.Conn, listed *connect.Catalog) *LastCatalog {
	prefix := in.Entry.ToolPrefix(in.Server)
	cs := split(listed)
	parts, failed := readDigests(listed, cs)
	for part, id := range parts {
		if parts.known().has(part) {
			cs[part] = cs[part].share(id, prefix)
		}
	}
	r := c.runOf(in.Slot, conn)
	lacks := capability.Lacking(listed.ClientCapabilities)
	return &LastCatalog{
		Table:    ownTable(listed, cs, prefix),
		conn:     weak.Make(conn),
		listed:   weak.Make(listed),
		approval: in.Entry.Approval,
		lacks:    lacks,
		listing: listing{
			origin:    originOf(in, "").forClient(lacks),
			Variables: variablesOf(in, r.environ, cs),
			Day:       today(),
			Parts:     parts,
			failed:    failed,
			failedAt:  time.Now(),
		},
		run:      r,
		personal: conn.Personal(),
	}
}

// runOf returns a connection's run. A session's environ may change, or the
// session end, while its instance starts or runs, so the earliest look counts.
func (c *Cache) runOf(slot placement.Slot, conn *connect.Conn) *run {
	c.mu.Lock()
	last := c.Last(slot)
	claimed := c.starts[serverkey.Of(slot)].of(slot)
	c.mu.Unlock()
	if last.From(conn) {
		return last.run
	}
	s, live := c.opts.Session(slot.Session)
	id := c.runs.Add(1)
	if claimed != nil {
		return &run{id: id, vars: s.Vars, environ: claimed.environ}
	}
	return &run{id: id, vars: s.Vars, environ: s.Environ, orphan: !live && slot.Session != ""}
}

// origin may read the disk, once for each slot.
func (c *Cache) origin(in *placement.Instance) origin {
	if directory(in) == "" {
		return originOf(in, "")
	}
	name, known := c.repositories.Load(in.Slot)
	if !known {
		name = repositoryName(in.Location)
		c.mu.Lock()
		if c.opts.Placed(in.Slot) {
			c.repositories.Store(in.Slot, name)
		}
		c.mu.Unlock()
	}
	return originOf(in, name)
}

// Put keeps what [Cache.Parse] returned, for the slot and for other instances of
// its server. It waits for no disk: the server's record gets the listing in the
// background, or from whoever needs that record first.
func (c *Cache) Put(in *placement.Instance, last *LastCatalog) {
	entry := c.put(in, last)
	if entry == nil {
		return
	}
	reporter := *in
	c.opts.Go(func(ctx context.Context) {
		defer c.release(entry)
		// A shutdown lets this finish, so that a short run is enough for the next.
		c.update(context.WithoutCancel(ctx), entry, &reporter)
		c.save(context.WithoutCancel(ctx), entry, keeperOf(&reporter))
		c.pruneIfGrown(ctx)
	})
}

// put returns the entry, held, in whose queue it has put the listing, or nil if that is private.
func (c *Cache) put(in *placement.Instance, last *LastCatalog) (entry *serverEntry) {
	cacheable := c.Cacheable(in)
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier := c.Last(in.Slot); earlier != nil && earlier.conn == last.conn {
		last.run = earlier.run // two may have parsed its first listing at once
	}
	// The queue comes first, so whoever finds the slot's catalog can count on the record too.
	private := last.personal || last.run.orphan || in.Session != "" && last.run.called.Load()
	if cacheable && !private {
		entry = c.holdLocked(serverkey.Of(in.Slot))
		entry.queue = append(entry.queue, report{in: *in, last: last})
		c.settled.Delete(entry.key)
	}
	// Asked under the lock, so that nothing is put after the slot's last Remove.
	if c.opts.Placed(in.Slot) {
		c.last.Store(in.Slot, last)
	} else {
		c.removeLocked(in.Slot)
	}
	return entry
}

// Remove drops what is kept for a slot, unless the slot has been placed again.
func (c *Cache) Remove(slot placement.Slot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.opts.Placed(slot) {
		c.removeLocked(slot)
	}
}

func (c *Cache) removeLocked(slot placement.Slot) {
	c.last.Delete(slot)
	c.repositories.Delete(slot)
	// A project's record serves one location, and can wait in storage until that is leased again.
	if slot.Source == placement.SourceProject && c.opts.Storage != nil {
		c.evictLocked(serverkey.Of(slot))
	}
}

// Lookup returns the table of an instance that does not run: its slot's last, or
// else the parts that its server's record has for it, or nil. Exact is false if
// that is nil, is for a client with other capabilities, or is the slot's last under
// an earlier definition or off the record.
// Asked again with nothing put meanwhile, it takes no lock.
func (c *Cache) Lookup(ctx context.Context, in *placement.Instance) (table *RouteTable, exact bool) {
	// An unplaced instance has no machine to be the same as: its tools stay listed.
	_, unplaced := in.Connect.(*placement.Unplaced)
	s, _ := c.opts.Session(in.Session)
	cacheable := c.Cacheable(in)
	lacks := capability.Lacking(s.Capabilities)

	var own *RouteTable
	if last := c.Last(in.Slot); last != nil && last.serves(s, cacheable) {
		own = last.Table
		wouldListTheSame := last.listing.Definition == in.DefinitionID() && last.lacks == lacks
		if unplaced || wouldListTheSame {
			return own, c.opts.Recorded(in)
		}
	}
	if !cacheable || in.RunsOn == "" {
		return own, false
	}
	known := c.recordOf(ctx, in)
	if len(known.Listings) == 0 {
		return own, false
	}
	at := c.origin(in)
	tableFor := func(lacks capability.Set) *RouteTable {
		parts := known.answer(query{origin: at.forClient(lacks), environ: s.Environ, unplaced: unplaced})
		return known.table(parts, in.Entry.ToolPrefix(in.Server))
	}
	cached := tableFor(lacks)
	switch {
	case cached.Covers(Tools.Part()):
		return cached, true
	case own != nil:
		return own, false
	case in.Session != "":
		// If the start is slow, what another kind of client was given is better than nothing.
		for _, other := range lacks.Others() {
			if standIn := tableFor(other); standIn.Covers(Tools.Part()) {
				return standIn, false
			}
		}
	}
	return cached, cached != nil
}

// serves reports whether its slot's session still has the variables that it was
// listed with. Others may be another user's.
func (l *LastCatalog) serves(s lease.Session, cacheable bool) bool {
	sameVars := cacheable || maps.EqualFunc(s.Vars, l.run.vars, secret.Value.Equal)
	return sameVars && l.listing.Variables.match(s.Environ)
}
