package mcpadapter

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

const (
	ledgerVersion = 1
	// maxVersions bounds the definitions kept of one tool, beside approved ones.
	maxVersions = 4
	// maxWithdrawn bounds the tools kept that were withdrawn and never approved.
	maxWithdrawn = 256
	// recordWait is how long a request waits for a listing to be stored.
	recordWait = 2 * time.Second
)

// A ledger holds what each server has listed and what of it is approved.
type ledger struct {
	storage Storage
	log     *slog.Logger
	servers atomic.Pointer[map[string]*serverRecord] // replaced, never changed
	writing sync.Mutex

	mu      sync.Mutex
	pending map[string]*listing
}

// A serverRecord is a value in Options.Approvals. Its key is the server's name,
// not its definition: an edit of the config must not approve anything anew.
type serverRecord struct {
	Version  int                    `json:"version"`
	Approval config.Approval        `json:"approval"` // when it was last listed
	Tools    map[string]*toolRecord `json:"tools"`
}

type toolRecord struct {
	Withdrawn bool          `json:"withdrawn,omitempty"`
	Versions  []toolVersion `json:"versions"` // the last listed first
}

type toolVersion struct {
	Fingerprint string          `json:"fingerprint"`
	Definition  json.RawMessage `json:"definition"`
	Seen        time.Time       `json:"seen"`
	ReadOnly    bool            `json:"readOnly,omitempty"`
	Fault       string          `json:"fault,omitempty"`
	// First is true if it was in the server's first listing, and Approved if the owner approved it.
	First    bool `json:"first,omitempty"`
	Approved bool `json:"approved,omitempty"`
}

func (v toolVersion) accepted(approval config.Approval) bool {
	return v.Approved || v.First && approval != config.ApprovalManual
}

// ledgerKey names a server across edits. A project's is its own in each location.
func ledgerKey(slot placement.Slot) string {
	if slot.Source == placement.SourceProject {
		return slot.Server + "@" + slot.Location.String()
	}
	return slot.Server
}

func decodeRecord(key string, data []byte) (*serverRecord, error) {
	var r serverRecord
	if err := json.Unmarshal(data, &r); r.Version > ledgerVersion {
		return nil, fmt.Errorf("the approvals of %q are of format %d and this mcplace reads %d: upgrade it", key, r.Version, ledgerVersion)
	} else if err != nil || r.Tools == nil || slices.ContainsFunc(slices.Collect(maps.Values(r.Tools)), func(t *toolRecord) bool { return t == nil || len(t.Versions) == 0 }) {
		return nil, fmt.Errorf("the approvals of %q are damaged: restore them from a backup", key)
	}
	return &r, nil
}

func (l *ledger) load(ctx context.Context) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	all, err := l.storage.All(ctx)
	if err != nil {
		return fmt.Errorf("reading tool approvals: %w", err)
	}
	servers := make(map[string]*serverRecord, len(all))
	for key, data := range all {
		if servers[key], err = decodeRecord(key, data); err != nil {
			return err
		}
	}
	l.servers.Store(&servers)
	return nil
}

func (l *ledger) get(key string) *serverRecord { return (*l.servers.Load())[key] }

// update changes a record in storage and then in memory. Change gets a record
// with no Tools if there is none yet.
func (l *ledger) update(ctx context.Context, key string, change func(*serverRecord) error) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	var r *serverRecord
	err := l.storage.Update(ctx, key, func(old []byte) (_ []byte, err error) {
		if r = (&serverRecord{Version: ledgerVersion}); old != nil {
			if r, err = decodeRecord(key, old); err != nil {
				return nil, err
			}
		}
		if err := change(r); err != nil {
			return nil, err
		}
		return marshal(r)
	})
	if err == nil {
		servers := maps.Clone(*l.servers.Load())
		servers[key] = r
		l.servers.Store(&servers)
	}
	return err
}

func (l *ledger) allows(in *placement.Instance, tool *item) bool {
	approval := in.Entry.Approval
	if approval == config.ApprovalAuto {
		return true
	}
	r := l.get(ledgerKey(in.Slot))
	return r != nil && r.Tools[tool.own] != nil && slices.ContainsFunc(r.Tools[tool.own].Versions, func(v toolVersion) bool {
		return v.Fingerprint == tool.fingerprint && v.accepted(approval)
	})
}

// A listing is a connected server's tools, on their way into the ledger.
type listing struct {
	queue  []*offer // at most the first and the latest
	policy config.Approval
	stored chan struct{}
}

// record enters what a connected server lists. Where approval depends on it, it
// waits a moment; if storage is away, the entry is made when it is back.
func (a *Adapter) record(in *placement.Instance, o *offer) {
	l, key := a.ledger, ledgerKey(in.Slot)
	l.mu.Lock()
	p, busy := l.pending[key]
	if !busy && l.get(key).holds(o, in.Entry.Approval) {
		l.mu.Unlock()
		return
	} else if !busy {
		p = &listing{stored: make(chan struct{})}
		l.pending[key] = p
	}
	p.queue, p.policy = append(p.queue[:min(len(p.queue), 1)], o), in.Entry.Approval
	l.mu.Unlock()
	if !busy {
		a.background(func() { a.write(key, p) })
	}
	if in.Entry.Approval != config.ApprovalAuto {
		select {
		case <-p.stored:
		case <-time.After(recordWait):
		}
	}
}

func (a *Adapter) write(key string, p *listing) {
	l := a.ledger
	defer a.poke("")
	defer close(p.stored)
	for delay := time.Second; ; {
		l.mu.Lock()
		if len(p.queue) == 0 {
			delete(l.pending, key)
			l.mu.Unlock()
			return
		}
		o, policy := p.queue[0], p.policy
		l.mu.Unlock()

		var changed []string
		ctx, cancel := context.WithTimeout(context.WithoutCancel(a.life), 5*time.Second)
		err := l.update(ctx, key, func(r *serverRecord) error {
			changed = r.enter(o, policy, time.Now().UTC())
			return nil
		})
		if cancel(); err == nil {
			if len(changed) > 0 {
				l.log.Warn("tools are new or have changed", "server", key, "approval", policy, "tools", changed[:min(len(changed), 20)])
			}
			l.mu.Lock()
			p.queue = p.queue[1:]
			l.mu.Unlock()
			continue
		}
		l.log.Error("a server's tools could not be recorded; those that need approval stay withheld", "server", key, "error", err)
		select {
		case <-a.life.Done():
			return
		case <-time.After(delay):
			delay = min(2*delay, time.Minute)
		}
	}
}

// holds reports whether entering o would change nothing.
func (r *serverRecord) holds(o *offer, approval config.Approval) bool {
	if r == nil || r.Approval != approval {
		return false
	}
	listed := 0
	for _, t := range r.Tools {
		if !t.Withdrawn {
			listed++
		}
	}
	return listed == len(o.items[tools.index]) && !slices.ContainsFunc(o.items[tools.index], func(it *item) bool {
		t := r.Tools[it.own]
		return t == nil || t.Withdrawn || t.Versions[0].Fingerprint != it.fingerprint
	})
}

// enter records a listing, and returns the tools in it that were not seen so before.
func (r *serverRecord) enter(o *offer, approval config.Approval, now time.Time) (changed []string) {
	first := r.Tools == nil
	if r.Approval = approval; first {
		r.Tools = map[string]*toolRecord{}
	}
	for _, t := range r.Tools {
		t.Withdrawn = true
	}
	for _, it := range o.items[tools.index] {
		t := cmp.Or(r.Tools[it.own], &toolRecord{})
		v := toolVersion{Fingerprint: it.fingerprint, Definition: it.definition, Seen: now, ReadOnly: it.readOnly, First: first}
		if i := slices.IndexFunc(t.Versions, func(had toolVersion) bool { return had.Fingerprint == it.fingerprint }); i >= 0 {
			v = t.Versions[i]
			t.Versions = slices.Delete(t.Versions, i, i+1)
		} else if !first {
			changed = append(changed, it.own)
		}
		if v.Fault = ""; it.fault != nil {
			v.Fault = it.fault.Error()
		}
		kept := 0
		t.Withdrawn, t.Versions = false, slices.DeleteFunc(slices.Insert(t.Versions, 0, v), func(v toolVersion) bool {
			kept++
			return kept > maxVersions && !v.First && !v.Approved
		})
		r.Tools[it.own] = t
	}
	if len(r.Tools) > len(o.items[tools.index])+maxWithdrawn {
		maps.DeleteFunc(r.Tools, func(_ string, t *toolRecord) bool {
			return t.Withdrawn && !slices.ContainsFunc(t.Versions, func(v toolVersion) bool { return v.First || v.Approved })
		})
	}
	return changed
}
