package wire

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

// A read for a long line may bring any part of the lines after it.
func TestLongLinesKeepTheirNeighbours(t *testing.T) {
	const limit = 5 * longRead
	sizes := []int{16<<10 - 1, 16 << 10, 3, 16<<10 + 1, 20 << 10, 1, 16<<10 + longRead - 1, 16<<10 + longRead, limit, limit + 1, 2, 3 * limit, 17 << 10, 3 * longRead}
	var lines []string
	for i, size := range sizes {
		lines = append(lines, strings.Repeat(string(rune('a'+i)), size))
	}
	for name, wrap := range map[string]func(io.Reader) io.Reader{
		"whole":          func(r io.Reader) io.Reader { return r },
		"halves":         iotest.HalfReader,
		"bytes":          iotest.OneByteReader,
		"error and data": iotest.DataErrReader,
	} {
		r := NewLineReader(wrap(strings.NewReader(strings.Join(lines, "\n"))), func() int { return limit })
		for _, want := range lines {
			got, err := r.Next()
			if long, ok := errors.AsType[*TooLongError](err); ok && len(want) > limit && long.Size == len(want)+1 {
				continue
			}
			if err != nil || string(got) != want || len(got) > limit {
				t.Fatalf("%s: a line of %d bytes came as %d others (%v)", name, len(want), len(got), err)
			}
		}
		if _, err := r.Next(); !errors.Is(err, io.EOF) {
			t.Errorf("%s: the end is %v", name, err)
		}
	}
}
