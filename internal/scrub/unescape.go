package scrub

import (
	"bytes"
	"sort"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// An origin maps offsets in decoded text back to the text it was decoded from.
// It has one entry for each escape, with the offsets just after it.
type origin []struct{ decoded, source int }

// unescape decodes the JSON escapes in data, and leaves any other backslash alone.
func unescape(data []byte) ([]byte, origin) {
	var o origin
	text := make([]byte, 0, len(data))
	for at := 0; ; {
		i := bytes.IndexByte(data[at:], '\\')
		if i < 0 {
			return append(text, data[at:]...), o
		}
		r, n := escape(data[at+i:])
		text = utf8.AppendRune(append(text, data[at:at+i]...), r)
		at += i + n
		o = append(o, struct{ decoded, source int }{len(text), at})
	}
}

// escape decodes the escape that data begins with, and returns its length.
func escape(data []byte) (rune, int) {
	if len(data) > 1 {
		if i := strings.IndexByte(`"\/bfnrt`, data[1]); i >= 0 {
			return rune("\"\\/\b\f\n\r\t"[i]), 2
		}
	}
	r, ok := codeUnit(data)
	if !ok {
		return '\\', 1
	}
	if low, ok := codeUnit(data[6:]); ok && utf16.DecodeRune(r, low) != utf8.RuneError {
		return utf16.DecodeRune(r, low), 12
	}
	return r, 6
}

func codeUnit(data []byte) (rune, bool) {
	if len(data) < 6 || data[0] != '\\' || data[1] != 'u' {
		return 0, false
	}
	n, err := strconv.ParseUint(string(data[2:6]), 16, 16)
	return rune(n), err == nil
}

// spans translates spans of the decoded text, in place.
func (o origin) spans(spans []span) []span {
	for i, s := range spans {
		spans[i] = span{o.offset(s.start), o.offset(s.end)}
	}
	return spans
}

func (o origin) offset(decoded int) int {
	i := sort.Search(len(o), func(i int) bool { return o[i].decoded > decoded })
	if i == 0 {
		return decoded
	}
	return o[i-1].source + decoded - o[i-1].decoded
}
