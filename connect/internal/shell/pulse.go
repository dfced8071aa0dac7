package shell

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
)

// The ways in which a link is lost.
var (
	ErrSilent = errors.New("the link was silent")
	ErrClosed = errors.New("the link was lost")
)

// A Pulse is the life of one link. Any byte that arrives counts as a sign of
// life, so a link that is only busy is never taken for a silent one.
type Pulse struct {
	// Life ends, with the cause, when End is called or the link has gone silent.
	Life context.Context
	End  context.CancelCauseFunc
	// Silence is for how long the link may be silent.
	Silence time.Duration

	born  time.Time
	heard atomic.Int64 // nanoseconds after born
	due   chan struct{}
}

// NewPulse returns the Pulse of a link that is yet to be opened.
func NewPulse(silence time.Duration) *Pulse {
	p := &Pulse{Silence: silence, born: time.Now(), due: make(chan struct{}, 1)}
	p.Life, p.End = context.WithCancelCause(context.Background())
	return p
}

// Heard records a sign of life.
func (p *Pulse) Heard() { p.heard.Store(int64(time.Since(p.born))) }

// Due delivers a value whenever a heartbeat should be sent.
func (p *Pulse) Due() <-chan struct{} { return p.due }

func (p *Pulse) endSilent() { p.End(fmt.Errorf("%w for %v", ErrSilent, p.Silence)) }

// Run asks for heartbeats and watches for silence, until the link's life ends.
func (p *Pulse) Run() {
	p.Heard()
	tick := time.NewTicker(max(p.Silence/10, 10*time.Millisecond))
	defer tick.Stop()
	for {
		select {
		case <-p.Life.Done():
			return
		case <-tick.C:
		}
		if time.Since(p.born)-time.Duration(p.heard.Load()) > p.Silence {
			p.endSilent()
		}
		select {
		case p.due <- struct{}{}:
		default:
		}
	}
}
