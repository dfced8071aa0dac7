package relay

import "golang.org/x/sys/unix"

// pollPeerClosed is the event of poll(2) for a socket whose peer will send no more.
const pollPeerClosed = unix.POLLRDHUP
