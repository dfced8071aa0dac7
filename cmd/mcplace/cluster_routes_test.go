//go:build interop

package main

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/mcplace/mcplace/cmd/mcplace/internal/api"
	"github.com/mcplace/mcplace/internal/sessionapi"
	"github.com/mcplace/mcplace/internal/testing/etcdtest"
)

func TestClusterReleaseEndsOnlyItsOwnSession(t *testing.T) {
	c := newTrio(t, 1, "")
	checkReleases(t, c.a.rig, c.b.rig)
	checkSessionParameters(t, c.a.rig, c.b.rig)
}

func TestClusterAddedEnvironments(t *testing.T) {
	c := newTrio(t, 1, "")
	nodes := []*node{c.a, c.b, c.c}
	entry := c.a.bootingEnv()
	if env := get[api.AddedEnv](c.a.rig, http.MethodPut, "/v1/envs/box", entry); env.Unreachable != nil {
		t.Fatalf("the PUT answers %+v", env)
	}
	for _, n := range nodes {
		n.awaitEnv("box", "offline") // which fails at once where the name is unknown
	}
	c.a.write("booted", "")
	get[api.AddedEnv](c.b.rig, http.MethodPut, "/v1/envs/box?wait=30", entry)
	for _, n := range nodes {
		if env := n.environment("box"); env.State != "online" {
			t.Errorf("after the wait, %s has %+v", n.name, env)
		}
	}
	grant := c.c.leaseOn("s", "box")
	awaitPID(t, dial(t, grant.Locations[0].URL, grant.Token), "own", 0)
	for _, seen := range c.a.status().Nodes {
		if seen.ConfigDiffers {
			t.Errorf("the config of %s is said to differ", seen.Name)
		}
	}

	c.b.stop(syscall.SIGTERM)
	c.b.start()
	c.b.awaitEnv("box", "online")
	c.awaitNodes(c.a, "a b c")
	get[api.RemovedEnv](c.a.rig, http.MethodDelete, "/v1/envs/box", "")
	for _, n := range nodes {
		n.wantStatus(404, n.Token, http.MethodGet, "/v1/envs/box", "")
	}
	get[api.RemovedEnv](c.a.rig, http.MethodDelete, "/v1/envs/box", "")
}

func TestClusterNodeCatchesUpWithEnvironmentsAfterACompaction(t *testing.T) {
	c := newTrio(t, 1, "")
	get[api.AddedEnv](c.a.rig, http.MethodPut, "/v1/envs/old", plainEnv)
	c.c.relay.Cut()
	if env := get[api.AddedEnv](c.a.rig, http.MethodPut, "/v1/envs/new", plainEnv); !slices.Equal(env.Unreachable, []string{"c"}) {
		t.Errorf("unreachable are %q, want c", env.Unreachable)
	}
	client := c.etcd.Client()
	resp, err := client.Delete(t.Context(), "/mcplace/cluster/envs/old")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := client.Compact(t.Context(), resp.Header.Revision); err != nil {
		t.Fatal(err)
	}
	c.c.relay.Heal()
	etcdtest.Eventually(t, "c has only the new one", func() bool {
		envs := get[api.EnvList](c.c.rig, http.MethodGet, "/v1/envs", "").Envs
		return len(envs) == 1 && envs[0].Name == "new"
	})
}

func TestClusterReadsEachEnvironmentOnce(t *testing.T) {
	c := newTrio(t, 1, "")
	const changes, size = 30, 8 << 10
	entry := fmt.Sprintf(`{"type": "exec", "command": ["env"], "description": %q}`, strings.Repeat("x", size))
	_, before := c.b.relay.Bytes()
	for i := range changes {
		get[api.AddedEnv](c.a.rig, http.MethodPut, fmt.Sprint("/v1/envs/e", i), entry)
	}
	if _, after := c.b.relay.Bytes(); after-before < changes*size || after-before > changes*size*3/2 {
		t.Errorf("%d changes of %d bytes cost another node %d", changes, size, after-before)
	}
}

func TestClusterWaitsForServers(t *testing.T) {
	c := newTrio(t, 1, `"start": "call", "required": true,`)
	wantUnready(t, get[sessionapi.Grant](c.a.rig, http.MethodPut, "/v1/sessions/s?wait=30", putBody("")).Unready)
	if len(c.alive()) != 1 {
		t.Errorf("after the wait, the shared program has the processes %v", c.alive())
	}
	wantUnready(t, get[sessionapi.Grant](c.b.rig, http.MethodPut, "/v1/sessions/other?wait=30", putBody("")).Unready)

	get[api.Outcome](c.a.rig, http.MethodPost, "/v1/instances/one/stop", "")
	forwarded := get[sessionapi.Grant](c.c.rig, http.MethodPut, "/v1/sessions/s?wait=30", putBody(""))
	wantUnready(t, forwarded.Unready, "one stopped required")
	wantText(t, forwarded.Locations[0].URL, c.a.URL)
}

func TestClusterSharesAConnectionOnlyAtTheSessionsNode(t *testing.T) {
	c := newTrio(t, 1, "")
	grant := c.a.lease("s", "")
	url := grant.Locations[0].URL
	if _, status := upgradeAt(t, url, grant.Token); status != http.StatusSwitchingProtocols {
		t.Errorf("the session's node answers %d", status)
	}
	if _, status := upgradeAt(t, strings.Replace(url, c.a.URL, c.b.URL, 1), grant.Token); status != http.StatusMethodNotAllowed {
		t.Errorf("another node answers %d", status)
	}
}
