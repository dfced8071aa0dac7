package lease_test

import (
	"context"
	"fmt"
	"time"

	"github.com/mcplace/mcplace/lease"
)

func Example() {
	ctx := context.Background()
	var store lease.MemStore
	defer store.Close()

	first := lease.Request{
		Session: "s1",
		Holder:  lease.Holder{Generation: 1},
		Sites:   []lease.Site{{Location: lease.Location{Env: "gpu", Cwd: "/w/a"}}},
		TTL:     time.Minute,
	}
	second := first
	second.Generation = 2
	for _, req := range []lease.Request{first, second} {
		s, err := store.Set(ctx, req)
		if err != nil {
			panic(err)
		}
		fmt.Println("generation", s.Generation, "leases", s.Leases()[0].Location)
	}
	if err := store.Release(ctx, "s1", second.Holder); err != nil {
		panic(err)
	}

	// The first worker wakes up late. The fence is still there.
	_, err := store.Set(ctx, first)
	fmt.Println(err)
	// Output:
	// generation 1 leases gpu:/w/a
	// generation 2 leases gpu:/w/a
	// generation 1 of session "s1" is superseded by a newer holder: generation 2
}
