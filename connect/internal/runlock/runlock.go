// Package runlock keeps the programs of a process from overlapping those of an
// earlier one that was killed, which take a second to end.
//
// A process has a file locked while it has any program. The leader of each
// program's group shares that lock, so it lasts until the last group is killed.
// The file holds no data. Its size is 1 while there are programs, and else 0.
package runlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/mcplace/mcplace/internal/backoff"
)

const (
	pollInterval = 20 * time.Millisecond
	// hostDelay lets programs that have just got KILL begin to die. Without /proc it is all the time that they get.
	hostDelay = 100 * time.Millisecond
	// remoteDelay outlasts the second after which an environment kills the programs of a closed link.
	remoteDelay = 1500 * time.Millisecond
)

// A Lock is safe for concurrent use. With an empty Path it holds nobody up.
type Lock struct {
	Path string
	// procDir stands in for /proc in tests.
	procDir string

	// mu guards what follows. It is a leaf.
	mu    sync.Mutex
	file  *os.File // open and locked while holds is above 0
	holds int
	// inherited is nil unless the lock was taken from a process that had died with programs.
	inherited *inheritance
}

// An inheritance is the taking of the lock from a process whose programs have just been killed.
type inheritance struct {
	at   time.Time
	dead chan struct{} // closed when those on the host have ended
}

func (l *Lock) inherit() *inheritance {
	in := &inheritance{at: time.Now(), dead: make(chan struct{})}
	time.AfterFunc(hostDelay, func() {
		defer close(in.dead)
		awaitDying(cmp.Or(l.procDir, "/proc"), in.at.Add(dyingTimeout))
	})
	return in
}

// wait returns once delay has passed since, and the programs on the host have ended. It reports false if ctx ends first.
func (in *inheritance) wait(ctx context.Context, delay time.Duration) bool {
	select {
	case <-in.dead:
		return backoff.Sleep(ctx, time.Until(in.at.Add(delay)))
	case <-ctx.Done():
		return false
	}
}

// A Hold is one program's share of a [Lock].
type Hold struct {
	// File is for the leader of the program's group. It is nil if the Lock has no Path.
	File *os.File
	// Release is called when the program is gone. It may be called again.
	Release func()
}

// ForHost returns once the earlier programs on the host are gone.
func (l *Lock) ForHost(ctx context.Context) (Hold, error) { return l.acquire(ctx, hostDelay) }

// ForRemote returns once those on environments are, if their links were seen to close.
func (l *Lock) ForRemote(ctx context.Context) (Hold, error) { return l.acquire(ctx, remoteDelay) }

func (l *Lock) acquire(ctx context.Context, delay time.Duration) (Hold, error) {
	if l.Path == "" {
		return Hold{Release: func() {}}, nil
	}
	for {
		hold, inherited, err := l.tryAcquire()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			if backoff.Sleep(ctx, pollInterval) {
				continue
			}
			return Hold{}, fmt.Errorf("the programs of another process still hold %s: end them, or give each process a file of its own", l.Path)
		}
		if err != nil {
			return Hold{}, fmt.Errorf("taking the lock on programs: %w", err)
		}
		if inherited != nil && !inherited.wait(ctx, delay) {
			hold.Release()
			return Hold{}, context.Cause(ctx)
		}
		return hold, nil
	}
}

func (l *Lock) tryAcquire() (hold Hold, inherited *inheritance, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holds == 0 {
		if err := l.lockFile(); err != nil {
			return Hold{}, nil, err
		}
	}
	l.holds++
	return Hold{File: l.file, Release: sync.OnceFunc(l.release)}, l.inherited, nil
}

// lockFile sets l.file. The caller holds mu.
func (l *Lock) lockFile() error {
	f, err := os.OpenFile(l.Path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		f.Close()
		return &os.PathError{Op: "lock", Path: l.Path, Err: err}
	}
	if info, err := f.Stat(); err != nil || info.Size() > 0 {
		l.inherited = l.inherit()
	}
	_ = f.Truncate(1) // without the mark, the next process still waits for the lock
	l.file = f
	return nil
}

func (l *Lock) release() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holds--
	if l.holds > 0 {
		return
	}
	_ = l.file.Truncate(0)
	// A child between its fork and its exec has the file too, so closing it may not unlock it.
	_ = syscall.Flock(int(l.file.Fd()), syscall.LOCK_UN)
	l.file.Close()
	l.file = nil
}
