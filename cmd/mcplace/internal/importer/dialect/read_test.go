package dialect

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// It is not parallel, since it counts what the whole process allocates.
func TestAHugeFileIsRefusedCheaply(t *testing.T) {
	path := filepath.Join(t.TempDir(), "huge.json")
	if err := errors.Join(os.WriteFile(path, nil, 0o600), os.Truncate(path, 2<<30)); err != nil {
		t.Fatal(err)
	}
	for d, limit := range map[Dialect]string{"": "64 MiB", Zed: "64 MiB", Mcplace: "4 MiB", Envs: "4 MiB", Project: "256 KiB"} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		problems := ReadFile(path, d).Problems
		runtime.ReadMemStats(&after)
		if len(problems) != 1 || !strings.Contains(problems[0].Message, "larger than the limit of "+limit) {
			t.Errorf("as %q it has the problems %v", d, problems)
		}
		if used := after.TotalAlloc - before.TotalAlloc; used > uint64(foreignFile.Bytes) {
			t.Errorf("as %q it takes %d bytes", d, used)
		}
	}
}
