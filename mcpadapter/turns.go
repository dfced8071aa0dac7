package mcpadapter

import "time"

const (
	// maxLooking is how long streams look one after another before they all rest for as long.
	maxLooking = 500 * time.Microsecond
	// maxTurn is how long one look keeps the others waiting. It may have to read a disk that hangs.
	maxTurn = 100 * time.Millisecond
)

// turns lets an adapter's streams look for what has changed one at a time, and for
// half the time at most. An edit may wake thousands, and calls would queue for a
// core behind all that are ready to run. The slower a look is, the fewer there are.
type turns struct {
	// take has a value while a stream has the turn, or all rest. A stream sends one, and then calls use.
	take chan struct{}
	// looked is the time spent since the last rest. The turn guards it.
	looked time.Duration
}

func newTurns() *turns { return &turns{take: make(chan struct{}, 1)} }

// use calls look, and ends the turn.
func (t *turns) use(look func()) {
	overdue := time.AfterFunc(maxTurn, t.end)
	start := time.Now()
	look()
	if !overdue.Stop() {
		return // it has ended the turn
	}
	t.looked += time.Since(start)
	if t.looked < maxLooking {
		t.end()
		return
	}
	rest := min(t.looked, maxTurn) // the process may have been suspended
	t.looked = 0
	time.AfterFunc(rest, t.end)
}

func (t *turns) end() { <-t.take }
