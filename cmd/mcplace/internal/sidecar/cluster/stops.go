package cluster

import (
	"context"
	"maps"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/operator"
	"github.com/mcplace/mcplace/placement"
)

// A reading says when the stops were read. The zero reading is none.
type reading struct {
	revision int64
	// Between two terms etcd may have been restored, so that revisions say nothing.
	term *term
}

// readStops gives v the operator's stops at its revision. It reads only those written since
// old, unless some have gone. If one cannot be decoded, v has those of old.
func (n *Node) readStops(ctx context.Context, v, old *view) error {
	stored := bucket{n.etcd, n.root + stopsDir}
	last := old.stopsRead
	now := reading{revision: v.revision, term: n.term.Load()}
	if last.revision != 0 && last.revision < now.revision && last.term == now.term {
		written, _, err := stored.list(ctx, v.revision, clientv3.WithMinModRev(last.revision+1))
		if err != nil {
			return err
		}
		// This has every stop that etcd has, so with the same count it has no other.
		stops, err := withStops(old.stops, written)
		if err == nil && int64(len(stops)) == v.version.stops.count {
			v.stops = stops
			v.stopsRead = now
			return nil
		}
	}
	all, _, err := stored.list(ctx, v.revision)
	if err != nil {
		return err
	}
	stops, err := withStops(nil, all)
	if err != nil {
		n.log.Error("the operator's stops cannot be read; the known ones stand", "error", err)
		return nil
	}
	v.stops = stops
	v.stopsRead = now
	return nil
}

// withStops returns a copy of known that also has the stored ones.
func withStops(known map[placement.Slot]int64, stored []*mvccpb.KeyValue) (map[placement.Slot]int64, error) {
	stops := make(map[placement.Slot]int64, len(known)+len(stored))
	maps.Copy(stops, known)
	for _, kv := range stored {
		slots, err := operator.DecodeStops(map[string][]byte{string(kv.Key): kv.Value})
		if err != nil {
			return nil, err
		}
		stops[slots[0]] = kv.ModRevision
	}
	return stops, nil
}
