//go:build interop

package main

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/internal/sessionapi"
	"github.com/mcplace/mcplace/internal/testing/etcdtest"
	"github.com/mcplace/mcplace/placement/reconcile"
)

func TestClusterDoesNotReadEarlierStopsAgain(t *testing.T) {
	c := newTrio(t, 1, `"start": "call",`)
	const stops, size = 40, 2000
	lease := func(at *node, session, generation int) {
		body := fmt.Sprintf(`{"generation": %d, "ttl": 0, "locations": [{"cwd": %q}]}`, generation, strings.Repeat("/x", size/2))
		get[sessionapi.Grant](at.rig, http.MethodPut, fmt.Sprint("/v1/sessions/s", session), body)
	}
	own := func(session int) []api.Instance { return c.a.instances(fmt.Sprint("server=own&session=s", session)) }
	order := func(session int, verb string) {
		get[api.Outcome](c.a.rig, http.MethodPost, "/v1/instances/"+own(session)[0].ID.String()+"/"+verb, "")
	}
	for i := range stops {
		lease(c.a, i, 1)
	}
	_, before := c.b.relay.Bytes()
	for i := range stops {
		order(i, "stop")
	}
	// A stop has its directory in its key and in its value, and comes by the watch and by a read.
	if _, after := c.b.relay.Bytes(); after-before > 20*stops*size {
		t.Errorf("%d stops of %d bytes cost another node %d", stops, size, after-before)
	}

	order(1, "start")
	for session, want := range map[int]reconcile.State{0: reconcile.Stopped, 1: reconcile.Idle, stops - 1: reconcile.Stopped} {
		lease(c.b, session, 2)
		etcdtest.Eventually(t, fmt.Sprintf("the instance of s%d is %s on the other node", session, want), func() bool {
			rows := own(session)
			return len(rows) == 1 && rows[0].Node == "b" && rows[0].State == want
		})
	}
}
