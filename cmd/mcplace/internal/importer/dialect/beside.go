package dialect

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/mcplace/mcplace/internal/readlimit"
	"github.com/mcplace/mcplace/internal/text/jsonc"
)

func parseJSON(data []byte) (*node, *jsonc.Error) { return jsonc.Parse(data, foreignFile) }

// beside reads a file next to the source in which the client keeps restrictions. It returns nil if
// there is none. One that cannot be read is an error of the source, so that no restriction is lifted.
func (t *translation) beside(name string, parse func([]byte) (*node, *jsonc.Error)) *node {
	path := filepath.Join(filepath.Dir(t.path), name)
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && !info.Mode().IsRegular() {
		err = errors.New("it is not a regular file")
	}
	var data []byte
	if err == nil {
		data, err = readlimit.File(path, foreignFile.Bytes)
	}
	if err != nil {
		t.errorf(&node{}, "%s may restrict these servers, and cannot be read: %v", path, err)
		return nil
	}
	root, syntax := parse(data)
	if syntax != nil {
		t.errorf(&node{}, "%s may restrict these servers, and cannot be read: line %d: %s", path, syntax.Line, syntax.Message)
	}
	return root
}

// claudeStart returns MCP_TIMEOUT in the settings of the Claude Code whose .claude.json is in dir, or nil.
// They are beside it under CLAUDE_CONFIG_DIR. A file that cannot be read costs only that wait.
func claudeStart(dir string) *node {
	for _, name := range []string{".claude/settings.json", "settings.json"} {
		other := translation{path: filepath.Join(dir, ".claude.json")}
		if wait := other.beside(name, parseJSON).Get("env").Get("MCP_TIMEOUT"); wait != nil {
			return wait
		}
	}
	return nil
}

// restrictCopilot applies "copilot mcp disable", which older versions keep in config.json.
func (t *translation) restrictCopilot() {
	if filepath.Base(t.path) != "mcp-config.json" {
		return // a repository's, whose neighbours are not Copilot's
	}
	for _, file := range []string{"settings.json", "config.json"} {
		t.switchOff(t.entries, t.beside(file, parseJSON), "disabledMcpServers", true)
	}
}

// applyGeminiEnablement applies "gemini mcp disable".
func (t *translation) applyGeminiEnablement() {
	states := t.beside("mcp-server-enablement.json", parseJSON)
	for _, e := range t.entries {
		state := states.Get(strings.ToLower(strings.TrimSpace(e.out.Key)))
		if on, _ := state.Get("enabled").Boolean(); state != nil && !on {
			e.set("enabled", false)
		}
	}
}
