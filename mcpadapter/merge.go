package mcpadapter

import (
	"fmt"
	"hash/maphash"
	"iter"
	"slices"

	"github.com/mcplace/mcplace/mcpadapter/internal/catalog"
)

// A listEntry is an item in one lease's list.
type listEntry struct {
	item     *catalog.Item
	server   server
	withheld error // why the lease does not get it, or nil
}

// merge yields the items of all servers. Of two with one name or URI, that of
// the server with precedence counts, and a prefix is reserved for its server.
// Here and elsewhere, tables[i] is that of v.servers[i], or nil if it is unknown.
func (a *Adapter) merge(v view, tables []*catalog.RouteTable, k catalog.Kind) iter.Seq[listEntry] {
	return func(yield func(listEntry) bool) {
		for i, table := range tables {
			if table == nil || len(table.Items(k)) == 0 {
				continue
			}
			for e := range a.entriesOf(v, tables, i, k) {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// entriesOf yields server i's part of [Adapter.merge]: one entry for each item of its table, in order.
func (a *Adapter) entriesOf(v view, tables []*catalog.RouteTable, i int, k catalog.Kind) iter.Seq[listEntry] {
	srv := v.servers[i]
	rivals := tables[:i]
	if k.Prefixed() && !slices.ContainsFunc(v.servers[:i], srv.mayClashWith) {
		rivals = nil // the usual case spares each item a look into each other table
	}
	return func(yield func(listEntry) bool) {
		for _, it := range tables[i].Items(k) {
			e := listEntry{item: it, server: srv, withheld: it.Fault}
			winner := firstOwner(v, rivals, k, it.Name, srv.prefix == "")
			switch {
			case winner >= 0 && !v.renamed(k, it):
				e.withheld = fmt.Errorf(`its name clashes with server %q: give one of them another "prefix"`, v.servers[winner].Server)
			case k == catalog.Tools:
				e.withheld = a.checkTool(v, srv.Instance, it)
			}
			if !yield(e) {
				return
			}
		}
	}
}

// mayClashWith reports whether two servers could offer one name. Under two different prefixes they cannot.
func (s server) mayClashWith(other server) bool {
	return s.prefix == "" || other.prefix == "" || s.prefix == other.prefix
}

// firstOwner returns the index of the first table that has name and whose server
// does not filter it out, or -1. With byPrefix, a server whose prefix the name
// begins with counts too, whatever its table has.
func firstOwner(v view, tables []*catalog.RouteTable, k catalog.Kind, name string, byPrefix bool) int {
	for i, table := range tables {
		srv := v.servers[i]
		if byPrefix && k.Prefixed() && srv.owns(name) {
			return i
		}
		if table == nil {
			continue
		}
		it := table.Find(k, name)
		if it == nil {
			continue
		}
		if k != catalog.Tools || filter(srv.Entry, it) == nil {
			return i
		}
	}
	return -1
}

// A digest stands for the content of a list, in any order. It is never 0.
type digest uint64

// digests are the lists as a client knows them; 0 for one that it has not asked for.
type digests [catalog.NumKinds]digest

// update reports whether a list that the client has asked for differs from
// current. The caller tells the client so, which therefore counts as knowing.
func (d *digests) update(k catalog.Kind, current digest) (changed bool) {
	if d[k] == 0 || d[k] == current {
		return false
	}
	d[k] = current
	return true
}

var digestSeed = maphash.MakeSeed()

// digest returns that of list k as the lease would get it.
func (a *Adapter) digest(v view, tables []*catalog.RouteTable, k catalog.Kind) digest {
	if k == catalog.Tools && v.toolSearch {
		return a.searchDigest(v, tables)
	}
	var sum uint64
	for e := range a.merge(v, tables, k) {
		if e.withheld == nil {
			sum += maphash.Bytes(digestSeed, v.offered(k, e, true))
		}
	}
	return digest(sum | 1)
}
