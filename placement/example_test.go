package placement_test

import (
	"fmt"
	"log"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/placement"
	"github.com/mcplace/mcplace/placement/config"
)

// Two sessions in one directory share a server whose entry allows that.
func ExampleExplain() {
	cfg := config.Config{Servers: map[string]config.Server{"index": {Command: "index-mcp", Shared: config.SharedLocation}}}
	at := lease.Location{Env: lease.Host, Cwd: "/w/a"}
	leases := []lease.Lease{{Session: "ana", Location: at}, {Session: "ben", Location: at}}
	work := placement.Work{"ana": {lease.Host}, "ben": {lease.Host}}

	why, err := placement.Explain(cfg, placement.Place(cfg, leases, placement.Fleet{Home: "/home/dev"}, work), "index")
	if err != nil {
		log.Fatal(err)
	}
	for _, in := range why.Instances {
		fmt.Println(in.Instance.Scope(), "is used by", in.Users)
	}
	// Output: all at /w/a is used by [ana at /w/a ben at /w/a]
}
