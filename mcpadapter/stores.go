package mcpadapter

import (
	"context"
	"time"

	"github.com/mcplace/mcplace/internal/backoff"
	"github.com/mcplace/mcplace/mcpadapter/internal/approval"
	"github.com/mcplace/mcplace/mcpadapter/internal/catalog"
)

// pruneInterval is the time between looks for what has expired. Growth is pruned as it happens.
const pruneInterval = time.Hour

// openStores gives the adapter its approvals and its cache of catalogs.
func (a *Adapter) openStores(ctx context.Context) error {
	approvals, err := approval.Open(ctx, approval.Options{
		Storage: a.opts.Approvals,
		Logger:  a.opts.Logger,
		Go:      a.tasks.start,
		Changed: a.endpoints.notifyServer,
		Placed:  a.placedOrForked,
	})
	if err != nil {
		return err
	}
	a.approvals = approvals
	a.catalogs = catalog.NewCache(catalog.Options{
		Storage:   a.opts.Catalogs,
		Logger:    a.opts.Logger,
		Go:        a.tasks.start,
		Changed:   a.endpoints.notifyServer,
		ChangedAt: a.endpoints.notifyLocation,
		Placed:    a.placed,
		Session:   a.loop.Session,
		Recorded:  approvals.Has,
		Personal:  a.loop.Personal,
		HasEnv: func(name string) bool {
			_, known := a.loop.Env(name)
			return known
		},
	})
	return nil
}

// pruneStores prunes both, at once and then until ctx ends.
func (a *Adapter) pruneStores(ctx context.Context) {
	for {
		a.catalogs.Prune(ctx)
		a.approvals.Prune(ctx)
		if !backoff.Sleep(ctx, pruneInterval) {
			return
		}
	}
}
