package dialect

import (
	"regexp"
	"slices"
	"strings"

	"github.com/mcplace/mcplace/internal/text/jsonc"
)

var notInSafeName = regexp.MustCompile(`[^\w-]`)

// SafeName returns a server's name as opencode and others write it in the names of its tools.
func SafeName(server string) string { return notInSafeName.ReplaceAllString(server, "_") }

// OpencodeRuleLapses reports whether a glob over SERVER_TOOL may take tools of this server, and not once their names have a prefix.
func OpencodeRuleLapses(glob, server string) bool {
	lead := SafeName(server) + "_"
	wild := strings.IndexAny(glob, "*?")
	switch {
	case strings.HasPrefix(glob, "*"):
		return strings.Contains(glob, lead)
	case wild >= 0 && strings.HasPrefix(lead, glob[:wild]):
		return true
	}
	return strings.HasPrefix(glob, lead)
}

// OpencodeRules returns the globs over tools in opencode's settings, or in those of one agent.
func OpencodeRules(settings *jsonc.Node) []*jsonc.Node {
	return slices.Concat(settings.Get("tools").Members(), settings.Get("permission").Members())
}

// OpencodeAgents returns the agents in opencode's settings, which it once called modes.
func OpencodeAgents(settings *jsonc.Node) []*jsonc.Node {
	return slices.Concat(settings.Get("agent").Members(), settings.Get("mode").Members())
}

// restrictOpencode applies the rules over tool names, which there are SERVER_TOOL.
func (t *translation) restrictOpencode() {
	for _, rules := range slices.Concat(t.find(t.root, "tools"), t.find(t.root, "permission")) {
		items := rules.Members()
		if rules.Scalar() {
			items = []*node{{Kind: rules.Kind, Key: "*", Line: rules.Line, Text: rules.Text}}
		}
		for _, rule := range items {
			for _, e := range t.entries {
				e.applyToolRule(rule)
			}
		}
	}
	for _, agent := range OpencodeAgents(t.root) {
		for _, e := range t.entries {
			e.reportAgentRules(agent)
		}
	}
}

// applyToolRule applies one rule if its pattern is the server's name, or covers tools of the server.
func (e *entry) applyToolRule(rule *node) {
	if rule.Key == "*" && rule.Text == "ask" {
		return // opencode goes on asking, whatever the tools are called
	}
	name := SafeName(e.out.Key)
	tools, ours := strings.CutPrefix(rule.Key, name+"_")
	if wild := strings.IndexAny(rule.Key, "*?"); !ours && wild >= 0 && strings.HasPrefix(name+"_", rule.Key[:wild]) {
		if rule.Key[wild:] != "*" {
			e.warnf(rule, `the rule %q is not carried over: if it covers tools of this server, set "excludeTools"`, rule.Key)
			return
		}
		tools = "*"
		ours = true
	}
	if !ours && rule.Key != e.out.Key {
		return
	}
	wholeServer := tools == "*" || !ours
	denies := rule.Text == "false" || rule.Text == "deny"
	allows := rule.Text == "true" || rule.Text == "allow"
	enabled := e.out.Get("enabled")
	switchedOff := enabled != nil && isBlank(enabled)
	switch {
	case denies && wholeServer:
		e.set("enabled", false)
	case denies:
		e.add("excludeTools", jsonc.Array, rule, text("", tools))
		if strings.Contains(tools, "_") {
			e.notef(rule, `the rule %q excludes only %q, while opencode also takes a dot or another sign for "_": "mcplace doctor" tells whether the server spells it so`, rule.Key, tools)
		}
	case rule.Text == "ask":
		e.set("confirm", true)
		e.warnf(rule, `the rule %q becomes "confirm", which asks before each tool that does not claim to be read-only`, rule.Key)
	case !allows:
		e.warnf(rule, `the rule %q is not carried over: if it covers tools of this server, set "excludeTools"`, rule.Key)
	case e.out.Get("excludeTools") != nil || switchedOff:
		e.warnf(rule, `the exception %q is not carried over: list the tools that you want in "includeTools"`, rule.Key)
	}
}

// reportAgentRules reports the rules of one agent that cover the server. Ours would hold for every agent.
func (e *entry) reportAgentRules(agent *node) {
	for _, rule := range OpencodeRules(agent) {
		if OpencodeRuleLapses(rule.Key, e.out.Key) {
			e.warnf(rule, `the rule %q of the agent %.64q is not carried over: if it restricts a tool, set "confirm" or "excludeTools"`, rule.Key, agent.Key)
		}
	}
}
