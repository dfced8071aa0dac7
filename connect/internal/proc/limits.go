package proc

import (
	"errors"
	"fmt"
	"os"
	"syscall"
)

// forking is a semaphore for the starts that are making their processes. Each
// holds a thread and a dozen descriptors meanwhile.
var forking = make(chan struct{}, 4)

// checkDescriptor refuses a program if newest, the last descriptor opened for
// it, is in the top quarter of those that this process may have. The kernel
// hands out the lowest free number, so that quarter stays for clients and files.
func checkDescriptor(newest *os.File) error { return quarter.check(newest) }

// A reserve is the top part of this process's descriptors, which is kept for clients and files.
type reserve struct {
	divisor uint64
	name    string
}

var (
	quarter = reserve{divisor: 4, name: "a quarter"}
	eighth  = reserve{divisor: 8, name: "an eighth"}
)

// CheckRoomForStart refuses a start that would keep a connection open, where a program's would be refused.
func CheckRoomForStart() error { return quarter.checkNext() }

// CheckRoomForUse refuses a connection that starts nothing, such as a probe's or a further
// one to a running server. Those may take half of what starts leave.
func CheckRoomForUse() error { return eighth.checkNext() }

// checkNext checks the descriptor that would be opened next.
func (r reserve) checkNext() error {
	next, err := os.Open(os.DevNull)
	if err == nil {
		defer next.Close()
		err = r.check(next)
	}
	if !errors.Is(err, syscall.EMFILE) {
		return nil // nothing says that there is no room
	}
	return explainLimit(err)
}

func (r reserve) check(newest *os.File) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	raw, err := newest.SyscallConn()
	if err != nil {
		return err
	}
	var number uint64
	if err := raw.Control(func(fd uintptr) { number = uint64(fd) }); err != nil {
		return err
	}
	allowed := uint64(limit.Cur) //nolint:unconvert // it is signed on FreeBSD
	if number >= allowed-allowed/r.divisor {
		return fmt.Errorf("%w (the limit is %d, and %s is kept for clients)", syscall.EMFILE, allowed, r.name)
	}
	return nil
}

// explainLimit adds the fix to the error of a start that has met one of the machine's limits.
func explainLimit(err error) error {
	switch {
	case errors.Is(err, syscall.EMFILE):
		return fmt.Errorf("%w: raise ulimit -n or LimitNOFILE, or run fewer servers", err)
	case errors.Is(err, syscall.EAGAIN):
		return fmt.Errorf("the host allows no more processes (%w): raise ulimit -u, TasksMax or the container's limit on pids, or run fewer programs", syscall.EAGAIN)
	}
	return err
}
