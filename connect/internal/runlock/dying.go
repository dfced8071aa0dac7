package runlock

import (
	"slices"
	"time"

	"github.com/prometheus/procfs"
)

const (
	// dyingTimeout bounds the wait for killed processes, which may be strangers, or stuck in the kernel.
	dyingTimeout = 5 * time.Second
	// dyingFlags are PF_EXITING and PF_SIGNALED, among the flags of /proc/PID/stat.
	dyingFlags = 0x4 | 0x400
)

// awaitDying returns once the processes that are dying now have ended, or at the deadline.
// One keeps its ports and locks until its memory is freed, which takes a while for gigabytes.
// Without /proc it returns at once.
func awaitDying(procDir string, deadline time.Time) {
	fs, err := procfs.NewFS(procDir)
	if err != nil {
		return
	}
	processes, _ := fs.AllProcs() // with an error there are none to wait for
	for {
		processes = slices.DeleteFunc(processes, func(p procfs.Proc) bool { return !isDying(p) })
		if len(processes) == 0 || !time.Now().Before(deadline) {
			return
		}
		<-time.After(pollInterval)
	}
}

func isDying(p procfs.Proc) bool {
	stat, err := p.Stat()
	if err != nil {
		return false
	}
	// A process whose first thread has ended looks like a zombie while another frees its memory.
	ended := stat.State == "Z" && stat.NumThreads <= 1
	return stat.Flags&dyingFlags != 0 && !ended
}
