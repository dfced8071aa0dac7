package scrub

import (
	"bytes"
	"io"
	"sync"
)

// A Writer scrubs a stream of text on its way to another writer, wherever the
// writes happen to cut it. It passes on whole lines, and long lines in parts.
type Writer struct {
	set *Set
	out io.Writer

	mu   sync.Mutex
	held []byte
}

// Writer returns a Writer to out. Flush it when the stream has ended.
func (s *Set) Writer(out io.Writer) *Writer { return &Writer{set: s, out: out} }

// Write never fails.
func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.held = append(w.held, p...)
	// Each line of a secret is a secret, so it is safe to cut after a newline.
	cut := bytes.LastIndexByte(w.held, '\n') + 1
	l := w.set.load()
	if reach := l.reach(); len(w.held)-cut > 2*reach {
		cut = len(w.held) - reach
	}
	w.pass(l, cut)
	return len(p), nil
}

// Flush passes on what is held back.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pass(w.set.load(), len(w.held))
}

// pass sends on the first cut bytes, and the rest of a secret that begins in them.
func (w *Writer) pass(l list, cut int) {
	if cut == 0 {
		return
	}
	var spans []span
	end := cut
	for _, s := range l.find(w.held, maxNesting) {
		if s.start < cut {
			spans, end = append(spans, s), max(end, s.end)
		}
	}
	_, _ = w.out.Write(mask(w.held[:end], spans))
	w.held = bytes.Clone(w.held[end:])
}

// reach is the most that one secret can take up: each byte written as \u00XX,
// and that escaped twice more.
func (l list) reach() int {
	longest := 512
	for _, v := range l.secrets {
		longest = max(longest, len(v.Reveal()))
	}
	return longest * len(`\\\\u0000`)
}
