// Package operator is what an operator can see and do. The commands, the HTTP
// API and the operator's MCP tools are three faces of it.
package operator

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/addedenvs"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/history"
	"github.com/mcplace/mcplace/cmd/mcplace/internal/sidecar/inventory"
	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/mcpadapter"
	"github.com/mcplace/mcplace/placement/reconcile"
)

// An Operator acts on one node. It is safe for concurrent use once its fields are set.
type Operator struct {
	Node  string
	Store lease.Store
	Loop  *reconcile.Loop[*connect.Conn]
	// Inventory observes Loop.
	Inventory *inventory.Inventory
	Connector *connect.Connector
	Adapter   *mcpadapter.Adapter
	// Stops keeps the slots that an operator has stopped.
	Stops mcpadapter.Storage
	// Added has the loop's environments, and knows which are not in envs.json.
	Added *addedenvs.Registry
	// History has the calls of this node's sessions.
	History *history.Recorder

	// stopsMu keeps Stops and the loop in step: it is held from a read or write
	// of Stops until the loop has been told. The locks of both come under it.
	stopsMu sync.Mutex
}

// ErrInvalid marks a request that makes no sense.
var ErrInvalid = errors.New("invalid request")

// matches reports whether a filter is absent or equals value.
func matches[T ~string](filter string, value T) bool { return filter == "" || filter == string(value) }

// checkFilter fails if a filter is given and is none of the values.
func checkFilter[T ~string](name, filter string, values ...T) error {
	if filter != "" && !slices.Contains(values, T(filter)) {
		return fmt.Errorf("%w: %s %q is none of %v", ErrInvalid, name, filter, values)
	}
	return nil
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
