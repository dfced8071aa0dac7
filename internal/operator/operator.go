// Package operator is what an operator can see and do. The commands, the HTTP
// API and the operator's MCP tools are three faces of it.
package operator

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/mcplace/mcplace/connect"
	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/mcpadapter"
	"github.com/mcplace/mcplace/placement/reconcile"
)

// An Operator acts on one node.
type Operator struct {
	Node      string
	Store     lease.Store
	Loop      *reconcile.Loop[*connect.Conn]
	Connector *connect.Connector
	Adapter   *mcpadapter.Adapter
	// Stops keeps the slots that an operator has stopped.
	Stops mcpadapter.Storage

	ordering sync.Mutex // keeps Stops and the loop in step
}

// ErrInvalid marks a request that makes no sense.
var ErrInvalid = errors.New("invalid request")

// Paging asks for a part of a list.
type Paging struct {
	Limit int    `json:"limit,omitempty" jsonschema:"the most items to return"`
	After string `json:"after,omitempty" jsonschema:"the next value of the page before"`
}

// A Page says what is left of a list.
type Page struct {
	Total int    `json:"total"`
	Next  string `json:"next,omitempty"`
}

const maxLimit = 1000

// page sorts items by key and cuts out the part asked for. The cursor is a key,
// so items that come and go between pages cause no repeats and no gaps.
func page[T any](items []T, key func(T) string, p Paging) ([]T, Page, error) {
	after, err := base64.RawURLEncoding.DecodeString(p.After)
	if err != nil || p.Limit < 0 {
		return nil, Page{}, fmt.Errorf(`%w: "after" must be the "next" of an earlier page, and "limit" positive`, ErrInvalid)
	}
	slices.SortFunc(items, func(a, b T) int { return strings.Compare(key(a), key(b)) })
	info := Page{Total: len(items)}
	from, found := slices.BinarySearchFunc(items, string(after), func(item T, k string) int { return strings.Compare(key(item), k) })
	if found && p.After != "" {
		from++
	}
	items = items[from:]
	if limit := min(cmp.Or(p.Limit, maxLimit), maxLimit); len(items) > limit {
		items = items[:limit]
		info.Next = base64.RawURLEncoding.EncodeToString([]byte(key(items[limit-1])))
	}
	return append([]T{}, items...), info, nil
}

// fits reports whether a filter is absent or equals value.
func fits[T ~string](filter string, value T) bool { return filter == "" || filter == string(value) }

// oneOf fails if a filter is given and is none of the values.
func oneOf[T ~string](name, filter string, values ...T) error {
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
