package cluster

import (
	"context"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/mcplace/mcplace/internal/backoff"
	"github.com/mcplace/mcplace/internal/notify"
	"github.com/mcplace/mcplace/placement"
)

// pollInterval is the time between reads of etcd. The watch only brings the next
// one forward, so nothing depends on it surviving a compaction.
const pollInterval = 2 * time.Second

// A view is the cluster's nodes, owners and stops at one revision. It is replaced, never changed.
type view struct {
	revision int64
	version  viewVersion
	nodes    map[string]*peer
	owners   map[string]owner // by server
	// stops has the revision that wrote each.
	stops     map[placement.Slot]int64
	stopsRead reading
}

// A viewVersion stands for the content of a view.
type viewVersion struct{ nodes, owners, stops rangeVersion }

func (v *view) stopped(slot placement.Slot) bool { return v.stops[slot] != 0 }

// A peer is a registered node, which may be this one.
type peer struct {
	storedNode
	name  string
	lease clientv3.LeaseID
	// decodeErr is why its registration cannot be read.
	decodeErr error
	// ctx ends when the node is no longer registered at this URL.
	ctx    context.Context
	cancel context.CancelFunc
}

// An owner is a node's claim to a program.
type owner struct {
	storedOwner
	lease clientv3.LeaseID
	// created is the revision at which the claim began, and modified that of its last write.
	created, modified int64
}

// A rangeVersion stands for the content of a range of keys: any put raises latest, and
// any deletion without one lowers count.
type rangeVersion struct{ count, latest int64 }

// versionOp reads what [versionOf] needs: the count of the keys under prefix, and the one written last.
func versionOp(prefix string) clientv3.Op {
	return clientv3.OpGet(prefix, append(clientv3.WithLastRev(), clientv3.WithPrefix(), clientv3.WithKeysOnly())...)
}

func versionOf(r *pb.RangeResponse) rangeVersion {
	if len(r.Kvs) == 0 {
		return rangeVersion{}
	}
	return rangeVersion{count: r.Count, latest: r.Kvs[0].ModRevision}
}

// readVersion returns the version of the view that etcd has, and then the answers to more, all at one revision.
func (n *Node) readVersion(ctx context.Context, more ...clientv3.Op) (version viewVersion, revision int64, answers []*pb.RangeResponse, err error) {
	ops := []clientv3.Op{versionOp(n.root + nodesDir), versionOp(n.root + ownersDir), versionOp(n.root + stopsDir)}
	resp, err := n.etcd.Txn(ctx).Then(append(ops, more...)...).Commit()
	if err != nil {
		return version, 0, nil, unreachable(err)
	}
	for _, r := range resp.Responses {
		answers = append(answers, r.GetResponseRange())
	}
	version = viewVersion{nodes: versionOf(answers[0]), owners: versionOf(answers[1]), stops: versionOf(answers[2])}
	return version, resp.Header.Revision, answers[len(ops):], nil
}

// refresh returns a view that is no older than the call.
func (n *Node) refresh(ctx context.Context) (*view, error) {
	ctx, cancel := withEtcdTimeout(ctx)
	defer cancel()
	// This cheap read is outside the lock, so callers that find nothing new do not queue for etcd.
	latest, _, _, err := n.readVersion(ctx)
	if err != nil {
		return nil, err
	}
	if err := n.refreshLock.Acquire(ctx, 1); err != nil {
		return nil, unreachable(err)
	}
	defer n.refreshLock.Release(1)
	old := n.view.Load()
	if old.nodes != nil && old.version == latest {
		return old, nil
	}

	// There is one key for each node and each shared program, so these need no pages.
	list := func(dir string) clientv3.Op { return clientv3.OpGet(n.root+dir, clientv3.WithPrefix()) }
	version, revision, lists, err := n.readVersion(ctx, list(nodesDir), list(ownersDir))
	if err != nil {
		return nil, err
	}
	v := &view{revision: revision, version: version, owners: n.readOwners(lists[1]), stops: old.stops, stopsRead: old.stopsRead}
	if version.stops != old.version.stops {
		if err := n.readStops(ctx, v, old); err != nil {
			return nil, err
		}
	}
	v.nodes = n.readPeers(lists[0], old) // last, since it cancels peers
	n.view.Store(v)
	n.changed.Send()
	return v, nil
}

// readPeers reads the registrations, and cancels each peer of old that has gone or moved.
func (n *Node) readPeers(r *pb.RangeResponse, old *view) map[string]*peer {
	peers := map[string]*peer{}
	for _, kv := range r.Kvs {
		p := &peer{name: strings.TrimPrefix(string(kv.Key), n.root+nodesDir), lease: clientv3.LeaseID(kv.Lease)}
		p.decodeErr = decode(string(kv.Key), kv.Value, &p.storedNode)
		if before := old.nodes[p.name]; before != nil && before.URL == p.URL {
			p.ctx = before.ctx
			p.cancel = before.cancel
		} else {
			p.ctx, p.cancel = context.WithCancel(n.ctx)
		}
		peers[p.name] = p
	}
	for name, before := range old.nodes {
		if p := peers[name]; p == nil || p.URL != before.URL {
			before.cancel()
		}
	}
	return peers
}

// readOwners reads the claims, by server.
func (n *Node) readOwners(r *pb.RangeResponse) map[string]owner {
	owners := map[string]owner{}
	for _, kv := range r.Kvs {
		o := owner{lease: clientv3.LeaseID(kv.Lease), created: kv.CreateRevision, modified: kv.ModRevision}
		_ = decode(string(kv.Key), kv.Value, &o.storedOwner) // a start that needs it reports that
		owners[strings.TrimPrefix(string(kv.Key), n.root+ownersDir)] = o
	}
	return owners
}

// peer returns a live node, or nil. It asks etcd before it calls one dead.
func (n *Node) peer(ctx context.Context, name string) (*peer, error) {
	p := n.view.Load().nodes[name]
	if p == nil {
		v, err := n.refresh(ctx)
		if err != nil || v.nodes[name] == nil {
			return nil, err
		}
		p = v.nodes[name]
	}
	return p, p.decodeErr
}

// watch keeps the view fresh.
func (n *Node) watch() {
	etcdChanged := notify.NewWakeup()
	n.wg.Go(func() { n.watchKeys(etcdChanged) })
	for {
		select {
		case <-etcdChanged:
		case <-time.After(pollInterval):
		case <-n.ctx.Done():
			return
		}
		_, _ = n.refresh(n.ctx) // the next round tries again
	}
}

// watchKeys sends changed for each change of the view's keys, and whenever
// it has to watch anew, since it may have missed some by then.
func (n *Node) watchKeys(changed notify.Wakeup) {
	ctx := clientv3.WithRequireLeader(n.ctx)
	// The view's directories sort next to each other, and after the approvals.
	end := clientv3.GetPrefixRangeEnd(n.root + stopsDir)
	for {
		for range n.etcd.Watch(ctx, n.root+nodesDir, clientv3.WithRange(end), clientv3.WithCreatedNotify()) {
			changed.Send()
		}
		if !backoff.Sleep(n.ctx, time.Second) {
			return
		}
	}
}
