// Package version tells which release of mcplace is running.
package version

import (
	"runtime/debug"
	"sync"
)

const module = "github.com/mcplace/mcplace"

// String returns the module's version, also when another program embeds it.
var String = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
})
