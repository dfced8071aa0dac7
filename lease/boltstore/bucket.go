package boltstore

import (
	"context"

	"github.com/mcplace/mcplace/internal/statedb"
)

// A Bucket keeps other values in a Store's file, as durably as its leases. It is
// a mcpadapter.Storage, for tool approvals and cached catalogs.
type Bucket struct{ bucket *statedb.Bucket }

// Bucket returns the bucket of that name, which is empty until it is written to.
func (s *Store) Bucket(name string) Bucket { return Bucket{s.db.Bucket("bucket/" + name)} }

// Get returns the value of key, or nil.
func (b Bucket) Get(ctx context.Context, key string) ([]byte, error) { return b.bucket.Get(ctx, key) }

// Update atomically replaces the value of key by what f makes of it; nil stands
// for none. F must not use the Store.
func (b Bucket) Update(ctx context.Context, key string, f func(old []byte) ([]byte, error)) error {
	return b.bucket.Update(ctx, key, f)
}

// All returns every key and its value.
func (b Bucket) All(ctx context.Context) (map[string][]byte, error) { return b.bucket.All(ctx) }
