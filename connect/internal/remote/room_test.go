package remote

import (
	"errors"
	"os"
	"syscall"
	"testing"

	"github.com/mcplace/mcplace/internal/testing/sshtest"
	"github.com/mcplace/mcplace/placement/config"
)

// fillDescriptors lowers this process's limit, and takes that many of its descriptors, until the test ends.
func fillDescriptors(t *testing.T, taken uintptr) {
	var old syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &old); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 400, Max: old.Max}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &old) })
	for {
		f, err := os.Open(os.DevNull)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = f.Close() })
		if f.Fd() >= taken {
			return
		}
	}
}

// It is not parallel, since the limit is the whole process's. Its cases go from the fullest to the
// emptiest, since a connection that closes late would leave a low descriptor free for the next.
func TestSSHLeavesDescriptorsToClients(t *testing.T) {
	for _, tc := range []struct {
		name              string
		taken             uintptr // of 400
		linkErr, probeErr error
	}{
		{"in the top eighth", 350, syscall.EMFILE, syscall.EMFILE},
		{"in the top quarter", 300, syscall.EMFILE, nil},
		{"below it", 250, nil, nil},
	} {
		t.Run(tc.name, func(t *testing.T) {
			route := config.Route{sshtest.Start(t, sshtest.Options{}).Env("box")}
			p := New(sshtest.Environ(t), nil)
			fillDescriptors(t, tc.taken)
			l, err := p.acquire(t.Context(), route, programs)
			if err == nil {
				defer l.release()
			}
			if !errors.Is(err, tc.linkErr) {
				t.Errorf("a link gives %v, want %v", err, tc.linkErr)
			}
			if err := p.probe(t.Context(), route); !errors.Is(err, tc.probeErr) {
				t.Errorf("a probe gives %v, want %v", err, tc.probeErr)
			}
		})
	}
}
