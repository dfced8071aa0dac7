// Package scrub removes known secrets from what a server says, however deeply
// they are JSON-escaped. It cannot see through any other encoding.
package scrub

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mcplace/mcplace/lease/secret"
)

const (
	// MinLength is the length of the shortest secret that is removed. Shorter
	// ones would match ordinary text.
	MinLength = 8
	// maxNesting is how many layers of escaping are seen through: JSON in a
	// string in JSON is two.
	maxNesting = 3
)

// A Set holds every secret that one instance was given. The zero Set is empty.
// It is safe for concurrent use.
type Set struct {
	mu   sync.Mutex
	list atomic.Pointer[list]
}

type list struct {
	secrets []secret.Value
	// escapable is true if a secret has a character with a short escape, such as \n.
	escapable bool
}

// Add adds a secret, and each line of one that has several. None is ever removed.
func (s *Set) Add(v secret.Value) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := s.load()
	whole := strings.TrimSpace(v.Reveal())
	for _, text := range append(strings.Split(whole, "\n"), whole) {
		part := secret.New(strings.TrimSpace(text))
		if len(part.Reveal()) >= MinLength && !slices.ContainsFunc(next.secrets, part.Equal) {
			next.secrets = append(slices.Clip(next.secrets), part)
			next.escapable = next.escapable || strings.ContainsAny(text, "\"\\/\b\f\n\r\t")
		}
	}
	s.list.Store(&next)
}

func (s *Set) load() list {
	if l := s.list.Load(); l != nil {
		return *l
	}
	return list{}
}

// Text returns text with each secret replaced by a mask.
func (s *Set) Text(text string) string {
	data := []byte(text)
	return string(mask(data, s.load().find(data, maxNesting)))
}

// JSON returns valid JSON with each secret masked, still valid. It returns data
// itself if there is none. A number that holds a secret becomes a string.
func (s *Set) JSON(data []byte) []byte {
	l := s.load()
	if len(l.find(data, maxNesting)) == 0 {
		return data
	}
	out := make([]byte, 0, len(data))
	for len(data) > 0 {
		n := tokenLength(data)
		token := data[:n]
		switch {
		case n < MinLength:
			out = append(out, token...)
		case token[0] == '"':
			// Search the decoded text, so that no mask begins or ends inside an escape.
			text, origin := unescape(token[1 : n-1])
			out = append(append(append(out, '"'), mask(token[1:n-1], origin.spans(l.find(text, maxNesting-1)))...), '"')
		case len(l.find(token, 0)) > 0:
			out = append(out, `"`+secret.Mask+`"`...)
		default:
			out = append(out, token...)
		}
		data = data[n:]
	}
	return out
}

// tokenLength measures the string or number that data begins with. Anything else is 1 long.
func tokenLength(data []byte) int {
	if data[0] != '"' {
		return max(1, len(data)-len(bytes.TrimLeft(data, "0123456789+-.eE")))
	}
	for i := 1; i < len(data); i++ {
		switch data[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(data)
}

// A span is the bytes from start up to end.
type span struct{ start, end int }

// find returns where secrets stand in data, under up to depth layers of escaping.
func (l list) find(data []byte, depth int) []span {
	var found []span
	for _, v := range l.secrets {
		needle := []byte(v.Reveal())
		for at := 0; ; at++ {
			i := bytes.Index(data[at:], needle)
			if i < 0 {
				break
			}
			at += i
			found = append(found, span{at, at + len(needle)})
		}
	}
	if depth > 0 && l.mayHide(data) {
		if text, origin := unescape(data); len(text) < len(data) {
			found = append(found, origin.spans(l.find(text, depth-1))...)
		}
	}
	return found
}

func (l list) mayHide(data []byte) bool {
	return len(l.secrets) > 0 && bytes.IndexByte(data, '\\') >= 0 && (l.escapable || bytes.Contains(data, []byte(`\u`)))
}

// mask replaces each run of overlapping spans by one mask.
func mask(data []byte, spans []span) []byte {
	if len(spans) == 0 {
		return data
	}
	slices.SortFunc(spans, func(a, b span) int { return a.start - b.start })
	var out []byte
	done := 0
	for _, s := range spans {
		if s.start >= done {
			out = append(append(out, data[done:s.start]...), secret.Mask...)
		}
		done = max(done, s.end)
	}
	return append(out, data[done:]...)
}
