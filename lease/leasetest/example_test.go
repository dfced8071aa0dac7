package leasetest_test

import (
	"testing"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/lease/leasetest"
)

// TestMemStore is all that the test of a store needs.
func TestMemStore(t *testing.T) {
	leasetest.Run(t, func(t *testing.T) lease.Store {
		store := new(lease.MemStore)
		t.Cleanup(func() { store.Close() })
		return store
	})
}

func ExampleRun() {
	var t *testing.T // that of your test function
	leasetest.Run(t, func(t *testing.T) lease.Store {
		store := new(lease.MemStore)
		t.Cleanup(func() { store.Close() })
		return store
	})
}
