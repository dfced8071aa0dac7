package etcdstore_test

import (
	"context"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/lease/etcdstore"
)

func Example() {
	ctx := context.Background()
	client, err := clientv3.New(clientv3.Config{
		Endpoints:         []string{"127.0.0.1:2379"},
		DialKeepAliveTime: 10 * time.Second, // without it a watch never notices a dead link
	})
	if err != nil {
		panic(err)
	}
	defer client.Close()
	store, err := etcdstore.New(ctx, client, etcdstore.Options{Prefix: "/agents"})
	if err != nil {
		panic(err)
	}
	defer store.Close()

	session, err := store.Set(ctx, lease.Request{
		Session: "s1",
		Holder:  lease.Holder{Generation: 1},
		Sites:   []lease.Site{{Location: lease.Location{Env: lease.Host, Cwd: "/w/a"}}},
		TTL:     time.Minute,
	})
	if err != nil {
		panic(err)
	}
	fmt.Println("leased until", session.Expires)
}
