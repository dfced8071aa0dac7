package boltstore_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/lease/boltstore"
)

func Example() {
	dir, err := os.MkdirTemp("", "leases")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	for _, generation := range []uint64{2, 1} { // two runs of a program
		store, err := boltstore.Open(filepath.Join(dir, "leases.db"), boltstore.Options{})
		if err != nil {
			panic(err)
		}
		_, err = store.Set(context.Background(), lease.Request{Session: "s1", Holder: lease.Holder{Generation: generation}, TTL: time.Minute})
		fmt.Println(err)
		store.Close()
	}
	// Output:
	// <nil>
	// generation 1 of session "s1" is superseded by a newer holder: generation 2
}
