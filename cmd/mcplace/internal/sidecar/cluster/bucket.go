package cluster

import (
	"bytes"
	"context"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// pageSize is how many keys one request reads. A value may take 1.5 MiB.
const pageSize = 256

// A bucket is the keys under one prefix, as a [mcpadapter.Storage].
type bucket struct {
	kv     clientv3.KV
	prefix string
}

// A revised is what a key held at a revision. An absent key has a nil value; an empty value is not nil.
type revised struct {
	value    []byte
	revision int64
}

func (b bucket) Get(ctx context.Context, key string) ([]byte, error) {
	got, _, err := b.get(ctx, key)
	return got.value, err
}

// get also returns the revision that wrote the value, or 0 for an absent key.
func (b bucket) get(ctx context.Context, key string) (got revised, modified int64, err error) {
	ctx, cancel := withEtcdTimeout(ctx)
	defer cancel()
	resp, err := b.kv.Get(ctx, b.prefix+key)
	if err != nil {
		return got, 0, unreachable(err)
	}
	if len(resp.Kvs) == 0 {
		return revised{revision: resp.Header.Revision}, 0, nil
	}
	kv := resp.Kvs[0]
	return revised{value: append([]byte{}, kv.Value...), revision: kv.ModRevision}, kv.ModRevision, nil
}

// Update compares and swaps, and calls f again if another node has written meanwhile.
func (b bucket) Update(ctx context.Context, key string, f func(old []byte) ([]byte, error)) error {
	_, err := b.update(ctx, key, f)
	return err
}

// update returns what it has left under the key.
func (b bucket) update(ctx context.Context, key string, f func(old []byte) ([]byte, error)) (revised, error) {
	ctx, cancel := withEtcdTimeout(ctx)
	defer cancel()
	for {
		old, modified, err := b.get(ctx, key)
		if err != nil {
			return revised{}, err
		}
		next, err := f(old.value)
		if err != nil || bytes.Equal(old.value, next) {
			return old, err
		}
		write := clientv3.OpPut(b.prefix+key, string(next))
		if next == nil {
			write = clientv3.OpDelete(b.prefix + key)
		}
		resp, err := b.kv.Txn(ctx).If(unchanged(b.prefix+key, modified)).Then(write).Commit()
		if err != nil {
			return revised{}, fmt.Errorf("writing to etcd: %w", err)
		}
		if resp.Succeeded {
			return revised{value: next, revision: resp.Header.Revision}, nil
		}
	}
}

func (b bucket) All(ctx context.Context) (map[string][]byte, error) {
	all, _, err := b.all(ctx)
	return all, err
}

// all also returns the revision at which it has read.
func (b bucket) all(ctx context.Context) (map[string][]byte, int64, error) {
	kvs, revision, err := b.list(ctx, 0)
	if err != nil {
		return nil, 0, err
	}
	all := make(map[string][]byte, len(kvs))
	for _, kv := range kvs {
		all[b.keyOf(kv)] = kv.Value
	}
	return all, revision, nil
}

// list reads all keys that pass the filters in pages, at one revision, which it returns. Zero asks for the latest.
func (b bucket) list(ctx context.Context, revision int64, filters ...clientv3.OpOption) ([]*mvccpb.KeyValue, int64, error) {
	var kvs []*mvccpb.KeyValue
	from := b.prefix
	for {
		page, err := b.page(ctx, from, revision, filters)
		if err != nil {
			return nil, 0, unreachable(err)
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
		kvs = append(kvs, page.Kvs...)
		if !page.More {
			return kvs, revision, nil
		}
		from = string(kvs[len(kvs)-1].Key) + "\x00"
	}
}

func (b bucket) page(ctx context.Context, from string, revision int64, filters []clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := withEtcdTimeout(ctx)
	defer cancel()
	end := clientv3.GetPrefixRangeEnd(b.prefix)
	opts := []clientv3.OpOption{clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithLimit(pageSize)}
	return b.kv.Get(ctx, from, append(opts, filters...)...)
}

func (b bucket) keyOf(kv *mvccpb.KeyValue) string {
	return strings.TrimPrefix(string(kv.Key), b.prefix)
}
