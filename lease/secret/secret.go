// Package secret holds values that cannot be printed by accident.
//
// A [Value] shows as [Mask] under every fmt verb and in JSON, text and slog
// output. The one way out is [Value.Reveal], so searching for that name finds
// every use. A Value is no defence against a debugger or a core dump.
package secret

import (
	"fmt"
	"io"
	"log/slog"
)

// Mask stands in for a secret wherever one would be shown.
const Mask = "[redacted]"

// A Value is a secret string. The zero Value is the empty string.
type Value struct {
	// In an unexported field fmt calls no methods and walks the struct
	// instead. It follows pointers under some verbs, but never a closure.
	get func() string
}

// New returns s as a secret.
func New(s string) Value {
	return Value{get: func() string { return s }}
}

// Reveal returns the secret itself.
func (v Value) Reveal() string {
	if v.get == nil {
		return ""
	}
	return v.get()
}

// Equal reports whether two secrets are the same. It is not constant-time.
func (v Value) Equal(w Value) bool { return v.Reveal() == w.Reveal() }

// String returns [Mask].
func (Value) String() string { return Mask }

// Format writes [Mask] for every verb.
func (Value) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, Mask) }

// LogValue returns [Mask].
func (Value) LogValue() slog.Value { return slog.StringValue(Mask) }

// MarshalText returns [Mask]. JSON encoders use it too.
func (Value) MarshalText() ([]byte, error) { return []byte(Mask), nil }

// UnmarshalText makes text the secret, so that it can be decoded straight from JSON.
func (v *Value) UnmarshalText(text []byte) error {
	*v = New(string(text))
	return nil
}
