package wire

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sync"
)

// A TooLongError reports a line past the limit. The line was skipped.
type TooLongError struct {
	// Size is 0 if the message was not read to its end.
	Size, Limit int
	// ID is the numeric id of the answer that the line held, if it could be told.
	ID []byte
}

func (e *TooLongError) Error() string {
	size := ""
	if e.Size > 0 {
		size = fmt.Sprintf(" of %d bytes", e.Size)
	}
	return fmt.Sprintf("a message%s is over the limit of %d: ask for less, or raise limits.maxMessageBytes", size, e.Limit)
}

// A DroppedError reports a message for which there was no room. It was skipped.
type DroppedError struct {
	// ID is as in a [TooLongError].
	ID  []byte
	Err error
}

func (e *DroppedError) Error() string { return "a message was dropped: " + e.Err.Error() }

func (e *DroppedError) Unwrap() error { return e.Err }

// Skipped reports whether err is about one message that a reader has skipped,
// and returns the id of the answer that it was, or nil.
func Skipped(err error) (id []byte, ok bool) {
	if long, ok := errors.AsType[*TooLongError](err); ok {
		return long.ID, true
	}
	if dropped, ok := errors.AsType[*DroppedError](err); ok {
		return dropped.ID, true
	}
	return nil, false
}

// A Room is asked before a reader holds size bytes of one message in all. It may
// wait. If it fails, the message is dropped. The nil Room allows any size.
type Room func(size int) error

// For calls r, unless it is nil.
func (r Room) For(size int) error {
	if r == nil {
		return nil
	}
	return r(size)
}

// A LineReader reads newline-delimited messages in bounded memory.
type LineReader struct {
	// Room, if set, is asked about long lines.
	Room Room

	src   *unreader
	r     *bufio.Reader // of src
	limit func() int
}

// NewLineReader reads lines from r of at most limit() bytes.
func NewLineReader(r io.Reader, limit func() int) *LineReader {
	src := &unreader{r: r}
	return &LineReader{src: src, r: bufio.NewReaderSize(src, 16<<10), limit: limit}
}

// Long lines are gathered here, so that an idle reader holds no large buffer.
var longLines = sync.Pool{New: func() any { return new([]byte) }}

// Next returns the next line, trimmed, in memory of its own. After an
// error for which [Skipped] is true it can be called again.
func (l *LineReader) Next() ([]byte, error) {
	part, err := l.r.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		buf := longLines.Get().(*[]byte)
		defer longLines.Put(buf)
		*buf = append((*buf)[:0], part...)
		for errors.Is(err, bufio.ErrBufferFull) && len(*buf) <= l.limit() {
			*buf, err = l.appendMore(*buf)
			if refusal := l.Room.For(min(len(*buf), l.limit())); refusal != nil {
				return nil, &DroppedError{ID: l.skip(*buf, err).ID, Err: refusal}
			}
		}
		part = *buf
	}
	if errors.Is(err, bufio.ErrBufferFull) || len(bytes.TrimSpace(part)) > l.limit() {
		return nil, l.skip(part, err)
	}
	if len(part) == 0 {
		return nil, err
	}
	return bytes.Clone(bytes.TrimSpace(part)), nil
}

// longRead is the size of a pipe's buffer, which one read can empty.
const longRead = 64 << 10

// appendMore is ReadSlice for a line that has filled l.r, and so left it empty. It reads
// straight into line, which spares a copy and three of four system calls.
func (l *LineReader) appendMore(line []byte) ([]byte, error) {
	line = slices.Grow(line, longRead)
	free := line[len(line):][:longRead]
	n, err := l.src.Read(free)
	if end := bytes.IndexByte(free[:n], '\n') + 1; end > 0 {
		l.src.unread(free[end:n])
		return line[:len(line)+end], nil
	}
	return line[:len(line)+n], cmp.Or(err, bufio.ErrBufferFull)
}

// An unreader is a reader that can be given back what was read too far.
type unreader struct {
	r    io.Reader
	back []byte // comes before all of r
}

func (u *unreader) Read(p []byte) (int, error) {
	if len(u.back) == 0 {
		u.back = nil
		return u.r.Read(p)
	}
	n := copy(p, u.back)
	u.back = u.back[n:]
	return n, nil
}

func (u *unreader) unread(p []byte) { u.back = slices.Concat(p, u.back) }

// An answer's id stands before its payload or after it.
var (
	idFirst     = regexp.MustCompile(`^\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d+)\s*,\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"(?:result|error)"`)
	idLast      = regexp.MustCompile(`,\s*"id"\s*:\s*(\d+)\s*(?:,\s*"jsonrpc"\s*:\s*"2.0"\s*)?\}\s*$`)
	answerStart = regexp.MustCompile(`^\s*\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"(?:result|error)"`)
)

// skip reads to the end of the line that begins with start, keeping only its ends.
func (l *LineReader) skip(start []byte, err error) *TooLongError {
	const keep = 128
	size := len(start)
	head := bytes.Clone(start[:min(keep, len(start))])
	tail := bytes.Clone(start[max(0, len(start)-keep):])
	for errors.Is(err, bufio.ErrBufferFull) {
		var part []byte
		part, err = l.r.ReadSlice('\n')
		size += len(part)
		tail = slices.Concat(tail[max(0, len(tail)-keep):], part[max(0, len(part)-keep):])
	}
	return TooLong(size, l.limit(), head, tail)
}

// TooLong returns the error for a message of which only the two ends were kept.
func TooLong(size, limit int, head, tail []byte) *TooLongError {
	return &TooLongError{Size: size, Limit: limit, ID: AnswerID(head, tail)}
}

// AnswerID returns the numeric id of an answer that cannot be parsed, from its two ends, or nil.
func AnswerID(head, tail []byte) []byte {
	if m := idFirst.FindSubmatch(head); m != nil {
		return m[1]
	}
	if m := idLast.FindSubmatch(tail); m != nil && answerStart.Match(head) {
		return m[1]
	}
	return nil
}
