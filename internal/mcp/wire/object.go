// Package wire reads and writes JSON-RPC messages without decoding their
// payloads: whatever is not rewritten leaves byte for byte as it came.
package wire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// A Member is one name and raw value of an object.
type Member struct {
	Name  []byte // unquoted
	Value []byte
}

// An Object is a JSON object, read one level deep, in order. It points into the
// text it was read from. Methods that change it return a new Object.
type Object []Member

// ParseObject checks that data is one JSON object and reads its members. Null
// and no data at all give an empty Object.
func ParseObject(data []byte) (Object, error) {
	if len(data) == 0 {
		return nil, nil
	}
	s := newScanner(data)
	defer s.release()
	o, err := s.object()
	if err != nil {
		return nil, err
	}
	return o, s.end()
}

// Get returns the value of the last member called exactly name, or nil.
func (o Object) Get(name string) []byte {
	for i := len(o) - 1; i >= 0; i-- {
		if string(o[i].Name) == name {
			return o[i].Value
		}
	}
	return nil
}

// Text returns the member called name if it is a string, and otherwise "".
func (o Object) Text(name string) string { return Unquote(o.Get(name)) }

// True reports whether the member called name is true.
func (o Object) True(name string) bool { return string(o.Get(name)) == "true" }

// Has reports whether there is a member called name that is not null.
func (o Object) Has(name string) bool {
	v := o.Get(name)
	return v != nil && string(v) != "null"
}

// Object returns the member called name if it is an object, and otherwise nil.
func (o Object) Object(name string) Object {
	inner, _ := ParseObject(o.Get(name))
	return inner
}

// Without returns o less the members with these names. Letter case is ignored,
// since some servers' decoders ignore it.
func (o Object) Without(names ...string) Object {
	rest := make(Object, 0, len(o)+1)
	for _, m := range o {
		if !slices.ContainsFunc(names, func(name string) bool { return bytes.EqualFold(m.Name, []byte(name)) }) {
			rest = append(rest, m)
		}
	}
	return rest
}

// With returns o with value as its only member called name, in any letter case.
func (o Object) With(name string, value []byte) Object {
	return o.Without(name).Add(name, value)
}

// Add appends a member, as append does.
func (o Object) Add(name string, value []byte) Object {
	return append(o, Member{[]byte(name), value})
}

// Append appends o as JSON to dst.
func (o Object) Append(dst []byte) []byte {
	dst = append(slices.Grow(dst, o.size()), '{')
	for i, m := range o {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst, _ = jsontext.AppendQuote(dst, m.Name)
		dst = append(append(dst, ':'), m.Value...)
	}
	return append(dst, '}')
}

// Clone returns a copy of o that does not keep the text it was read from alive.
func (o Object) Clone() Object {
	clone := slices.Clone(o)
	for i, m := range o {
		clone[i] = Member{bytes.Clone(m.Name), bytes.Clone(m.Value)}
	}
	return clone
}

// JSON returns o as JSON.
func (o Object) JSON() []byte {
	if o.size() < largeObject {
		return o.Append(nil)
	}
	// Join does not clear its memory first, which would take longer than the copy.
	parts := make([][]byte, 0, 2*len(o)+1)
	separator := byte('{')
	for _, m := range o {
		key, _ := jsontext.AppendQuote([]byte{separator}, m.Name)
		parts = append(parts, append(key, ':'), m.Value)
		separator = ','
	}
	return bytes.Join(append(parts, []byte("}")), nil)
}

// largeObject is the size from which an object's bytes cost more than its members.
const largeObject = 32 << 10

// size is about the length of o as JSON, with room to close an envelope.
func (o Object) size() int {
	n := 8
	for _, m := range o {
		n += len(m.Name) + len(m.Value) + 4
	}
	return n
}

// maxDistinct bounds the quadratic work of Distinct.
const maxDistinct = 256

// Distinct fails if two names are equal but for letter case. Decoders differ in
// which of the two they take, so such an object has no one meaning.
func (o Object) Distinct() error {
	if len(o) > maxDistinct {
		return fmt.Errorf("an object has more than %d keys", maxDistinct)
	}
	for i, m := range o {
		for _, earlier := range o[:i] {
			if bytes.EqualFold(m.Name, earlier.Name) {
				return fmt.Errorf("the key %.40q is given twice", m.Name)
			}
		}
	}
	return nil
}

// Quote returns s as a JSON string.
func Quote(s string) []byte {
	b, _ := jsontext.AppendQuote(make([]byte, 0, len(s)+2), s)
	return b
}

// Unquote returns the JSON string raw as text, and "" if raw is anything else.
func Unquote(raw []byte) string {
	if len(raw) < 2 || raw[0] != '"' {
		return ""
	}
	return string(unquote(raw))
}

func unquote(raw []byte) []byte {
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw[1 : len(raw)-1]
	}
	b, _ := jsontext.AppendUnquote(nil, raw)
	return b
}

// Array returns the raw values as a JSON array.
func Array[T ~[]byte](values []T) []byte {
	out := []byte{'['}
	for i, v := range values {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, v...)
	}
	return append(out, ']')
}

// A scanner validates JSON and cuts values out of it without copying them.
type scanner struct {
	data []byte
	buf  bytes.Buffer
	dec  jsontext.Decoder
}

var (
	scanners = sync.Pool{New: func() any { return new(scanner) }}
	// Payloads are the peers' business: what encoding/json lets through, passes.
	lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

	errNotObject = errors.New("a JSON object was expected")
)

func newScanner(data []byte) *scanner {
	s := scanners.Get().(*scanner)
	s.data = data
	s.buf = *bytes.NewBuffer(data)
	s.dec.Reset(&s.buf, lenient...)
	return s
}

func (s *scanner) release() {
	s.data = nil
	s.buf = bytes.Buffer{}
	s.dec.Reset(&s.buf, lenient...)
	scanners.Put(s)
}

// value returns the next value as a part of s.data: the decoder spoils its own
// view of a value at the next read.
func (s *scanner) value() ([]byte, error) {
	v, err := s.dec.ReadValue()
	if err != nil {
		return nil, err
	}
	end := int(s.dec.InputOffset())
	return s.data[end-len(v) : end : end], nil
}

// members calls each with the name of every member of the next value, an object
// or null. Each must read that member's value.
func (s *scanner) members(each func(name []byte) error) error {
	switch open, err := s.dec.ReadToken(); {
	case err != nil:
		return err
	case open.Kind() == 'n':
		return nil
	case open.Kind() != '{':
		return errNotObject
	}
	for count := 0; s.dec.PeekKind() != '}'; count++ {
		name, err := s.value()
		if err != nil {
			return err
		}
		if count == MaxValues {
			return fmt.Errorf("%w: an object has more than %d keys", ErrTooMany, MaxValues)
		}
		if err := each(unquote(name)); err != nil {
			return err
		}
	}
	_, err := s.dec.ReadToken()
	return err
}

func (s *scanner) object() (Object, error) {
	o := make(Object, 0, 4)
	err := s.members(func(name []byte) error {
		v, err := s.value()
		o = append(o, Member{name, v})
		return err
	})
	return o, err
}

func (s *scanner) end() error {
	if _, err := s.dec.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("there is more after the JSON value")
	}
	return nil
}
