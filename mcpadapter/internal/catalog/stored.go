package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/mcpadapter/internal/storage"
	"github.com/mcplace/mcplace/placement"
)

const (
	// storedVersion is the format of a storedRecord.
	storedVersion = 2
	// maxRecords and maxTotalBytes bound the records in memory, and those that Prune leaves in storage.
	maxRecords    = 1024
	maxTotalBytes = 128 << 20
	// maxInlineSize bounds a content that is stored inside its record. A larger one has a
	// key of its own, so the records of a project's worktrees share it.
	maxInlineSize = 512
)

// A storedRecord is a value in storage, under its recordKey.
type storedRecord struct {
	Version int       `json:"version"`
	Day     time.Time `json:"day"` // when it was written; every version has it, for Prune
	keeper
	record
}

// recordKey is no key of version 1, so builds of both can take turns with one storage.
func recordKey(server string) string { return fmt.Sprintf("%q by location", server) }

// contentPrefix begins the key of a content that is stored by itself. No record's begins so.
const contentPrefix = "content "

func contentKeyOf(id placement.ID) string { return contentPrefix + id.String() }

// read returns an empty record for one that cannot be read or used: it is only not cached.
func (c *Cache) read(ctx context.Context, key string, in *placement.Instance) *record {
	if c.opts.Storage == nil || !c.opts.Recorded(in) {
		return &record{}
	}
	data, _ := c.opts.Storage.Get(ctx, recordKey(key))
	if data == nil {
		return c.readVersion1(ctx, key, in)
	}
	var stored storedRecord
	if err := json.Unmarshal(data, &stored); err != nil || stored.Version != storedVersion {
		return &record{}
	}
	r := &record{Listings: stored.Listings}
	for _, d := range stored.Disagreements {
		if d.Part < 0 || d.Part >= numParts {
			return &record{}
		}
		r.noteDisagreement(d)
	}
	found := map[placement.ID]*content{}
	for i := range r.Listings {
		parts := &r.Listings[i].Parts
		for part, id := range parts {
			if found[id] == nil && parts.known().has(part) {
				found[id] = c.readContent(ctx, &stored, part, id, in.Entry.ToolPrefix(in.Server))
			}
			if found[id] == nil {
				parts[part] = placement.ID{} // unknown, so the next run's listing is stored anew
			}
		}
	}
	r.fill(func(_ int, id placement.ID) *content { return found[id] })
	return r
}

// readContent returns one part of a stored listing, or nil if that is lost or damaged.
func (c *Cache) readContent(ctx context.Context, stored *storedRecord, part int, id placement.ID, prefix string) *content {
	if inline := stored.Contents[id]; inline != nil {
		return inline
	}
	if empty := new(content); empty.digest(part) == id {
		return empty
	}
	data, _ := c.opts.Storage.Get(ctx, contentKeyOf(id))
	if data == nil {
		return nil
	}
	found := new(content)
	if err := json.Unmarshal(data, found); err != nil || found.digest(part) != id {
		c.drop(ctx, contentKeyOf(id)) // it must make way for a sound one
		return nil
	}
	return found.share(id, prefix)
}

// A version1Catalog is one server's catalog on one machine, from whichever directory listed last.
type version1Catalog struct {
	Version    int              `json:"version"`
	Definition placement.ID     `json:"definition"`
	Day        time.Time        `json:"day"`
	Catalog    *connect.Catalog `json:"catalog"`
	// Partial is true if its resources were left out.
	Partial bool `json:"partial,omitempty"`
}

// readVersion1 returns a record of the catalog that version 1 has for an instance.
// That does not say where it was learned, so it counts only where there is no
// doubt: for a server that has no location, or a project's, whose key names it.
// It cannot be a witness either, since its place may be that of the other one.
func (c *Cache) readVersion1(ctx context.Context, key string, in *placement.Instance) *record {
	if in.Location.Cwd != "" && in.Source != placement.SourceProject {
		return &record{}
	}
	data, _ := c.opts.Storage.Get(ctx, fmt.Sprintf("%q on %q", key, in.RunsOn))
	var stored version1Catalog
	err := json.Unmarshal(data, &stored)
	if err != nil || stored.Version != 1 || stored.Catalog == nil || stored.Definition != in.DefinitionID() {
		return &record{}
	}
	cs := split(stored.Catalog)
	if stored.Partial {
		cs[Resources] = nil
	}
	l := listing{
		origin:    c.origin(in),
		Variables: newVariables(namedVariables(in.Entry), nil), // no session had an environ
		Day:       stored.Day,
		Parts:     cs.digests(),
	}
	return new(record).with(l, cs, nil)
}

// write stores a record, and before it those of its contents that storage lacks.
func (c *Cache) write(ctx context.Context, key string, k keeper, r *record) error {
	c.storageMu.RLock()
	defer c.storageMu.RUnlock()
	stored := storedRecord{Version: storedVersion, Day: time.Now().UTC().Truncate(time.Second), keeper: k, record: *r}
	stored.Contents = map[placement.ID]*content{}
	for id, part := range r.Contents {
		switch {
		case part.size() == 0 && !part.Declared: // its digest says all
		case part.size() <= maxInlineSize:
			stored.Contents[id] = part
		default:
			if err := c.writeContent(ctx, id, part); err != nil {
				return err
			}
		}
	}
	data, err := storage.Marshal(stored)
	if err != nil {
		return err
	}
	return c.writeValue(ctx, recordKey(key), data)
}

// writeContent stores a content by itself, unless storage has it.
func (c *Cache) writeContent(ctx context.Context, id placement.ID, part *content) error {
	old, err := c.opts.Storage.Get(ctx, contentKeyOf(id))
	if err != nil || old != nil {
		return err
	}
	data, err := storage.Marshal(part)
	if err != nil {
		return err
	}
	return c.writeValue(ctx, contentKeyOf(id), data)
}

// writeValue counts a new key as a share of both bounds.
func (c *Cache) writeValue(ctx context.Context, key string, data []byte) error {
	return c.opts.Storage.Update(ctx, key, func(old []byte) ([]byte, error) {
		if old == nil {
			c.growth.Add(int64(max(len(data), maxTotalBytes/maxRecords)))
		}
		return data, nil
	})
}
