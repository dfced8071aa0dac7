package leaseclient_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/mcplace/mcplace/lease"
	"github.com/mcplace/mcplace/lease/leaseclient"
	"github.com/mcplace/mcplace/lease/secret"
)

func Example() {
	// This stands in for `mcplace serve`, which FromStateDir would find.
	sidecar := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"token": "t", "locations": [{"env": "host", "cwd": "/w/a", "url": "http://127.0.0.1:7400/mcp/1"}]}`)
	}))
	defer sidecar.Close()

	ctx := context.Background()
	client := &leaseclient.Client{URL: sidecar.URL, Token: secret.New("the operator's token")}
	session, err := client.Hold(ctx, lease.Request{
		Session: "s1",
		Holder:  lease.Holder{Generation: 1},
		Sites:   []lease.Site{{Location: lease.Location{Env: lease.Host, Cwd: "/w/a"}}},
		TTL:     time.Minute,
	})
	if err != nil {
		panic(err)
	}
	grant := session.Grant()
	fmt.Println("give the agent", grant.Locations[0].URL, "and the token", grant.Token)

	if err := session.Release(ctx); err != nil {
		panic(err)
	}
	fmt.Println(session.Err())
	// Output:
	// give the agent http://127.0.0.1:7400/mcp/1 and the token [redacted]
	// the session was released
}
