// Package lookup words the errors for a name that matches nothing, or too much.
package lookup

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MaxListed is the most names that an error gives.
const MaxListed = 20

// The two ways in which a look-up fails.
var (
	ErrUnknown   = errors.New("unknown")
	ErrAmbiguous = errors.New("ambiguous")
)

// IsIDPrefix reports whether s could begin an instance's ID.
func IsIDPrefix(s string) bool { return s != "" && strings.Trim(s, "0123456789abcdef") == "" }

// Unknown returns the error for a name that is none of known.
func Unknown(what, name string, known []string) error {
	if len(known) == 0 {
		return fmt.Errorf("%w %s %q: there are none", ErrUnknown, what, name)
	}
	return fmt.Errorf("%w %s %q: the candidates are %s", ErrUnknown, what, name, list(known))
}

// UnknownAmong is [Unknown] for a caller that has fetched only the first [MaxListed] of total names.
func UnknownAmong(what, name string, first []string, total int) error {
	err := Unknown(what, name, first)
	if total <= len(first) {
		return err
	}
	return fmt.Errorf("%w and %d more", err, total-len(first))
}

// Ambiguous returns the error for a name that fits several candidates.
func Ambiguous(what, name string, candidates []string) error {
	return fmt.Errorf("%w %s %q: name one of %s", ErrAmbiguous, what, name, list(candidates))
}

func list(names []string) string {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > MaxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:MaxListed], ", "), len(names)-MaxListed)
	}
	return strings.Join(names, ", ")
}
