//go:build !linux

package relay

import "golang.org/x/sys/unix"

// pollPeerClosed is the event of poll(2) for a socket whose peer will send no more.
// macOS reports it only if it is asked for.
const pollPeerClosed = unix.POLLHUP
