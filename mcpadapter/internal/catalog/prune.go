package catalog

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
)

const (
	// maxGrowth is by how much storage may outgrow its bounds before it is pruned.
	maxGrowth = maxTotalBytes / 4
	// maxOfRemovedEnvs is how many records stay whose environment has gone, in case it comes back.
	maxOfRemovedEnvs = 64
)

// A keeper says for whose sake a stored record is kept.
type keeper struct {
	// Owner is true for a server of the owner's. Its record is seldom written, and yet serves every location.
	Owner bool `json:"owner,omitempty"`
	// Env is where a project's server ran, unless that is the host.
	Env string `json:"env,omitempty"`
}

func keeperOf(in *placement.Instance) keeper {
	switch {
	case in.Source != placement.SourceProject:
		return keeper{Owner: true}
	case in.RunsOn == lease.Host:
		return keeper{}
	}
	return keeper{Env: in.RunsOn}
}

// A summary is what Prune needs of a stored record. Only the day is read of
// every format, so a recent value of a newer one stays.
type summary struct {
	keeper
	key      string
	day      time.Time // zero for a value that does not parse
	contents []string  // the keys that its contents have, if they are stored by themselves
}

func summarize(key string, data []byte) summary {
	var head struct{ Day time.Time }
	if err := json.Unmarshal(data, &head); err != nil {
		return summary{key: key}
	}
	s := summary{key: key, day: head.Day}
	var body struct {
		keeper
		Listings []struct{ Parts digests }
	}
	_ = json.Unmarshal(data, &body) // another format has none
	s.keeper = body.keeper
	for _, l := range body.Listings {
		for _, id := range l.Parts {
			s.contents = append(s.contents, contentKeyOf(id))
		}
	}
	slices.Sort(s.contents)
	s.contents = slices.Compact(s.contents)
	return s
}

// byWorth puts the owner's servers before the projects', and then the latest first.
func byWorth(x, y summary) int {
	switch {
	case x.Owner == y.Owner:
		return y.day.Compare(x.day)
	case x.Owner:
		return -1
	}
	return 1
}

// pruneIfGrown prunes once for each maxGrowth, however many call it.
func (c *Cache) pruneIfGrown(ctx context.Context) {
	growth := c.growth.Load()
	if growth < maxGrowth {
		return
	}
	if claimed := c.growth.CompareAndSwap(growth, 0); claimed {
		c.Prune(ctx)
	}
}

// Prune drops from storage the catalogs of servers that have not run for long,
// those that do not parse, most of those on removed environments, and the least
// worth beyond the bounds. One that cannot be dropped only stays.
// The Cache calls it by itself as storage grows.
func (c *Cache) Prune(ctx context.Context) {
	if c.opts.Storage == nil {
		return
	}
	c.storageMu.Lock()
	defer c.storageMu.Unlock()
	all, _ := c.opts.Storage.All(ctx)
	var records []summary
	unused := map[string]int{} // the sizes of the contents that no kept record has, by key
	for key, data := range all {
		if strings.HasPrefix(key, contentPrefix) {
			unused[key] = len(data)
		} else {
			records = append(records, summarize(key, data))
		}
	}
	slices.SortFunc(records, byWorth)

	count := 0
	total := 0
	ofRemovedEnvs := 0
	for _, r := range records {
		removed := r.Env != "" && !c.opts.HasEnv(r.Env)
		if removed {
			ofRemovedEnvs++
		}
		if expired(r.day) || removed && ofRemovedEnvs > maxOfRemovedEnvs {
			c.dropRecord(ctx, r)
			continue
		}
		count++
		total += len(all[r.key])
		for _, key := range r.contents {
			total += unused[key]
		}
		if count > maxRecords || total > maxTotalBytes {
			c.dropRecord(ctx, r)
			continue
		}
		for _, key := range r.contents {
			delete(unused, key)
		}
	}
	for key := range unused {
		c.drop(ctx, key)
	}
}

// dropRecord drops a record, unless another user of the storage has written it since it was read.
func (c *Cache) dropRecord(ctx context.Context, r summary) {
	_ = c.opts.Storage.Update(ctx, r.key, func(data []byte) ([]byte, error) {
		if summarize(r.key, data).day.After(r.day) {
			return data, nil
		}
		return nil, nil
	})
}

func (c *Cache) drop(ctx context.Context, key string) {
	_ = c.opts.Storage.Update(ctx, key, func([]byte) ([]byte, error) { return nil, nil })
}
