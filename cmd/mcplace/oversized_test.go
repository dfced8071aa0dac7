package main

import (
	"bufio"
	"net"
	"net/http"
	"strings"
	"testing"
)

// Such a client, as Python's is, sees only a broken pipe if the sidecar hangs up on the rest of its body.
func TestAClientThatSendsAllBeforeItReadsHearsThatItsBodyIsTooLarge(t *testing.T) {
	t.Parallel()
	r := newRig(t, "{}").start()
	body := `{"x": "` + strings.Repeat("x", 40<<20) + `"}`
	for path, method := range map[string]string{"/v1/envs/box": http.MethodPut, "/v1/sessions/s": http.MethodPut, "/admin/mcp": http.MethodPost} {
		t.Run(path, func(t *testing.T) {
			req, err := http.NewRequestWithContext(t.Context(), method, r.URL+path, strings.NewReader(body))
			if err != nil {
				t.Fatal(err)
			}
			req.Header.Set("Authorization", "Bearer "+r.Token)
			req.Header.Set("Content-Type", "application/json")
			req.Header.Set("Accept", "application/json, text/event-stream")
			conn, err := net.Dial("tcp", req.Host)
			if err != nil {
				t.Fatal(err)
			}
			defer conn.Close()
			if err := req.Write(conn); err != nil {
				t.Fatal(err)
			}
			resp, err := http.ReadResponse(bufio.NewReader(conn), req)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			if resp.StatusCode != http.StatusRequestEntityTooLarge {
				t.Errorf("the answer is %s", resp.Status)
			}
		})
	}
}
