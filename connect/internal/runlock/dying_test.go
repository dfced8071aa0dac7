package runlock

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestStartsWaitForAProgramThatIsSlowToDie(t *testing.T) {
	const lasts = 2*time.Second - 1
	for name, tc := range map[string]struct {
		state          string
		flags, threads int
		stuck          bool
		want           time.Duration
	}{
		"killed":                {"R", 0x40044c, 1, false, 2 * time.Second},
		"exiting":               {"R", 0x400004, 1, false, 2 * time.Second},
		"its first thread gone": {"Z", 0x40044c, 2, false, 2 * time.Second},
		"stuck":                 {"D", 0x40044c, 1, true, dyingTimeout},
		"a zombie":              {"Z", 0x40044c, 1, true, hostDelay},
		"alive":                 {"S", 0x400000, 1, true, hostDelay},
	} {
		path := filepath.Join(t.TempDir(), "lock")
		procDir := t.TempDir()
		process := filepath.Join(procDir, "42")
		stat := fmt.Sprintf("42 (server) %s 1 41 41 0 -1 %d 0 0 0 0 0 0 0 0 20 0 %d%s\n", tc.state, tc.flags, tc.threads, strings.Repeat(" 0", 32))
		if err := errors.Join(os.Mkdir(process, 0o700), os.WriteFile(filepath.Join(process, "stat"), []byte(stat), 0o600)); err != nil {
			t.Fatal(err)
		}
		synctest.Test(t, func(t *testing.T) {
			dead, _ := timed(t, (&Lock{Path: path}).ForHost)
			dead.File.Close()
			if !tc.stuck {
				time.AfterFunc(lasts, func() { _ = os.RemoveAll(process) })
			}
			later := &Lock{Path: path, procDir: procDir}
			first, waited := timed(t, later.ForHost)
			defer first.Release()
			second, waitedAgain := timed(t, later.ForHost)
			defer second.Release()
			if waited != tc.want || waitedAgain != 0 {
				t.Errorf("%s: a start waited %v, want %v, and the next %v", name, waited, tc.want, waitedAgain)
			}
		})
	}
}
