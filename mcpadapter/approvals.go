package mcpadapter

import (
	"context"
	"encoding/json"
	"time"

	"github.com/mcplace/mcplace/mcpadapter/internal/approval"
	"github.com/mcplace/mcplace/placement/config"
)

// A Tool is one of a server's tools, as it was last listed. While an instance
// lists it in a version that awaits approval, it is that version.
type Tool struct {
	// Server is the server's name, and for a project's server NAME@LOCATION.
	Server   string          `json:"server"`
	Name     string          `json:"name"` // the server's own
	Approval config.Approval `json:"approval"`
	State    ToolState       `json:"state"`
	// Reason says why it is ToolWithheld.
	Reason string `json:"reason,omitempty"`
	// Fingerprint covers the Definition: name, title, description, schemas, annotations and what _meta says of Apps.
	Fingerprint string          `json:"fingerprint"`
	Definition  json.RawMessage `json:"definition,omitempty"`
	// Seen is when it was first listed like this.
	Seen time.Time `json:"seen"`
	// Changed is true if it is new or differs from what was approved, or first listed.
	Changed bool `json:"changed"`
	// Baseline is the definition that it differs from, if there is one.
	Baseline json.RawMessage `json:"baseline,omitempty"`
	// Destructive is true unless it claims readOnlyHint, and Escalation if its Baseline did.
	Destructive bool `json:"destructive"`
	Escalation  bool `json:"escalation"`
}

// A ToolState says whether a tool's server may offer it. An entry's
// includeTools and excludeTools and a read-only session can still leave it out.
type ToolState string

// The states of a tool.
const (
	ToolApproved  ToolState = "approved"
	ToolProposed  ToolState = "proposed"  // neither listed nor callable until approved
	ToolWithheld  ToolState = "withheld"  // its definition breaks the protocol
	ToolWithdrawn ToolState = "withdrawn" // its connected server no longer lists it
)

// ErrNoTool marks a tool, or a fingerprint of one, that no server has listed.
var ErrNoTool = approval.ErrNoTool

// Tools returns every tool on record, by server and name. Of a project's server
// under "auto" that has long had no instance, none may be.
func (a *Adapter) Tools() []Tool {
	return a.ToolsOf(func(string, config.Approval) bool { return true })
}

// ToolsOf is [Adapter.Tools] for the servers that are wanted, and does not look
// at the tools of the others. Server and approval are as in [Tool].
func (a *Adapter) ToolsOf(wanted func(server string, approval config.Approval) bool) []Tool {
	cfg := a.loop.OwnerConfig()
	var all []Tool
	for verdict := range a.approvals.Verdicts(cfg, wanted) {
		all = append(all, newTool(verdict))
	}
	return all
}

func newTool(v approval.Verdict) Tool {
	tool := Tool{
		Server:      v.Server,
		Name:        v.Tool,
		Approval:    v.Mode,
		State:       toolState(v),
		Reason:      v.Current.Fault,
		Fingerprint: v.Current.Fingerprint,
		Definition:  v.Current.Definition,
		Seen:        v.Current.Seen,
		Changed:     !v.Accepted,
		Destructive: !v.Current.ReadOnly,
	}
	if v.Baseline != nil {
		tool.Baseline = v.Baseline.Definition
		tool.Escalation = v.Baseline.ReadOnly && !v.Current.ReadOnly
	}
	return tool
}

func toolState(v approval.Verdict) ToolState {
	switch {
	case v.Withdrawn:
		return ToolWithdrawn
	case v.Current.Fault != "":
		return ToolWithheld
	case !v.Accepted && v.Mode != config.ApprovalAuto:
		return ToolProposed
	default:
		return ToolApproved
	}
}

// Approve approves a tool with exactly this fingerprint, of which 16 digits are
// enough. Server and tool are as in [Tool]. It fails with [ErrNoTool] if the
// tool was never listed so.
func (a *Adapter) Approve(ctx context.Context, server, tool, fingerprint string) error {
	return a.approvals.Approve(ctx, server, tool, fingerprint)
}

// Revoke takes back every approval of a tool, that of a first listing too.
// While its server's approval is "auto", the tool is offered all the same.
func (a *Adapter) Revoke(ctx context.Context, server, tool string) error {
	return a.approvals.Revoke(ctx, server, tool)
}

// ReloadApprovals reads Options.Approvals again. Call it when another adapter
// that shares the storage has changed it.
func (a *Adapter) ReloadApprovals(ctx context.Context) error {
	return a.approvals.Reload(ctx)
}

// ReloadApproval is [Adapter.ReloadApprovals] for one key of Options.Approvals, which
// holds one server's. It is for a [Storage] that can tell which key has changed.
func (a *Adapter) ReloadApproval(ctx context.Context, key string) error {
	return a.approvals.ReloadServer(ctx, key)
}
