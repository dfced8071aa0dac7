package cluster

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/mcplace/mcplace/internal/backoff"
	"github.com/mcplace/mcplace/placement/reconcile"
)

const (
	// failoverDelay is how long an owner may be in backoff before another node gets a try.
	failoverDelay = 2500 * time.Millisecond
	// retryInterval is how often, at most, a node tries a program because another has given it up.
	retryInterval = time.Minute
	// maintainInterval is the time between the rounds of maintainKeys.
	maintainInterval = 500 * time.Millisecond
)

// applyViews tells the loop what has changed in the cluster. It never waits for
// etcd, so a program is stopped or cut off without delay.
func (n *Node) applyViews() {
	lastView := &view{}
	lastTerm := n.term.Load()
	for {
		v := n.view.Load()
		t := n.term.Load()
		if v != lastView {
			n.applyStops(lastView, v)
		}
		for _, server := range n.takeStaleForwards(v) {
			n.endRun(server, reconcile.Cut)
		}
		n.retryPrograms(lastView, v, t != lastTerm)
		lastView = v
		lastTerm = t
		select {
		case <-n.changed:
		case <-n.ctx.Done():
			return
		}
	}
}

// applyStops lifts the operator's stops that have gone since old, and gives those of v.
func (n *Node) applyStops(old, v *view) {
	if v.version.stops != old.version.stops {
		for slot := range old.stops {
			if !v.stopped(slot) {
				n.local.Loop.Start(slot)
			}
		}
		for slot, revision := range v.stops {
			if revision != old.stops[slot] {
				n.local.Loop.Stop(slot, reconcile.Drain)
			}
		}
	}
	// A program's is given again, since a retry that went by an older view may have lifted it.
	cfg := n.local.Loop.OwnerConfig()
	for server := range cfg.Servers {
		if slot := slotOf(server); v.stopped(slot) {
			n.local.Loop.Stop(slot, reconcile.Drain)
		}
	}
}

// retryPrograms ends the backoff of each cluster-wide program that has a new
// chance: all of them in a new term, and otherwise those whose owner has changed.
func (n *Node) retryPrograms(old, v *view, newTerm bool) {
	loop := n.local.Loop
	cfg := loop.OwnerConfig()
	for server, entry := range cfg.Servers {
		slot := slotOf(server)
		if !clusterWide(entry) || v.stopped(slot) {
			continue
		}
		if !newTerm && !v.warrantsRetry(old, server, n.opts.Name, n.lastTry(server)) {
			continue
		}
		if st, _ := loop.Instance(slot); st.State == reconcile.Backoff {
			loop.Start(slot)
		}
	}
}

// warrantsRetry reports whether a program's owner has died, started it or given it up
// since old. The last counts only if that was another node than self, and self has not
// tried the program lately, or the nodes would pass a broken one round with no backoff.
func (v *view) warrantsRetry(old *view, server, self string, tried time.Time) bool {
	before := old.owners[server]
	if before.Node != "" {
		p := v.nodes[before.Node]
		if p == nil || p.lease != before.lease { // the owner's term is over
			return true
		}
	}
	now := v.owners[server]
	if before.Node != "" && now.Node == "" {
		return before.Node != self && time.Since(tried) > retryInterval
	}
	return now.Started && now.modified != before.modified
}

// takeStaleForwards returns, once, the servers that are forwarded to a claim that has ended.
func (n *Node) takeStaleForwards(v *view) (servers []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for f := range n.forwards {
		// A view from before the claim says nothing about it.
		if v.revision >= f.claim && v.owners[f.server].created != f.claim {
			servers = append(servers, f.server)
			delete(n.forwards, f)
		}
	}
	return servers
}

// endRun ends this node's run of a program. Unless an operator has stopped it,
// the loop campaigns again with no backoff.
func (n *Node) endRun(server string, urgency reconcile.Urgency) {
	if slot := slotOf(server); n.view.Load().stopped(slot) {
		n.local.Loop.Stop(slot, urgency)
	} else {
		n.local.Loop.Restart(slot, urgency)
	}
}

// maintainKeys keeps this node's own keys true. What fails is tried at the next round.
func (n *Node) maintainKeys() {
	for backoff.Sleep(n.ctx, maintainInterval) {
		t := n.term.Load()
		v := n.view.Load()
		if !t.enforceDeadline() {
			continue
		}
		ctx, cancel := withEtcdTimeout(t.ctx)
		if self := v.nodes[n.opts.Name]; self != nil && self.Config != *n.digest.Load() {
			n.updateRegistration(ctx, t)
		}
		for server, o := range v.owners {
			if o.lease == t.lease && n.shouldRelease(server) {
				n.releaseClaim(ctx, server, o)
			}
		}
		cancel()
	}
}

// updateRegistration writes this node's key anew, if that is still on the term's lease.
func (n *Node) updateRegistration(ctx context.Context, t *term) {
	key := n.root + nodesDir + n.opts.Name
	put := clientv3.OpPut(key, n.registration(), clientv3.WithLease(t.lease))
	_, _ = n.etcd.Txn(ctx).If(onLease(key, t.lease)).Then(put).Commit()
}

// releaseClaim deletes a claim, unless a start has written it again since the view that o is from.
func (n *Node) releaseClaim(ctx context.Context, server string, o owner) {
	key := n.root + ownersDir + server
	_, _ = n.etcd.Txn(ctx).If(unchanged(key, o.modified)).Then(clientv3.OpDelete(key)).Commit()
}

// shouldRelease reports whether a program is gone from this node and cannot soon
// run here. One that is idle, stopped or restarting keeps its owner.
func (n *Node) shouldRelease(server string) bool {
	st, wanted := n.local.Loop.Instance(slotOf(server))
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.programs[server]
	switch {
	case p != nil && p.runs > 0: // a process runs, or may be about to
		return false
	case !wanted || !clusterWide(*st.Instance.Entry): // this node's config has no such program
		return true
	case st.State == reconcile.Unplaced: // another node may reach a machine for it
		return true
	case st.State == reconcile.Backoff: // it fails here, and may not elsewhere
		return p == nil || time.Since(p.ended) > failoverDelay
	}
	return false
}
