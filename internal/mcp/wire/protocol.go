package wire

import (
	"slices"

	"github.com/mcplace/mcplace/internal/version"
)

// Protocol versions. In the legacy era a connection begins with initialize; in
// the modern one each request carries its version and capabilities.
const (
	Modern = "2026-07-28"
	Legacy = "2025-11-25"
)

// Versions are those that mcplace speaks, newest first.
var Versions = []string{Modern, Legacy, "2025-06-18", "2025-03-26", "2024-11-05"}

// IsLegacy reports whether v is a legacy version that mcplace speaks.
func IsLegacy(v string) bool { return slices.Contains(Versions[1:], v) }

// Keys of _meta.
const (
	MetaVersion      = "io.modelcontextprotocol/protocolVersion"
	MetaClientInfo   = "io.modelcontextprotocol/clientInfo"
	MetaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	MetaLogLevel     = "io.modelcontextprotocol/logLevel"
	MetaServerInfo   = "io.modelcontextprotocol/serverInfo"
	MetaSubscription = "io.modelcontextprotocol/subscriptionId"
	MetaProgress     = "progressToken"
	// MetaOrigin names the server, instance and machine that a result came from.
	MetaOrigin = "mcplace/origin"
	// MetaRedacted says that a secret was removed from a result, or from an item of a list.
	MetaRedacted = "mcplace/redacted"
	// MetaUnavailable says why servers are missing from a list.
	MetaUnavailable = "mcplace/unavailable"
	// MetaCut says which servers' lists were past a limit.
	MetaCut = "mcplace/cut"
	// MetaDelivery says how far a failed call got.
	MetaDelivery = "mcplace/delivery"
)

// Extensions, as capabilities name them.
const (
	ExtensionApps  = "io.modelcontextprotocol/ui"
	ExtensionTasks = "io.modelcontextprotocol/tasks"
)

// Error codes.
const (
	CodeParse             = -32700
	CodeInvalidRequest    = -32600
	CodeMethodNotFound    = -32601
	CodeInvalidParams     = -32602
	CodeInternal          = -32603
	CodeResourceNotFound  = -32002 // legacy; CodeInvalidParams in the modern era
	CodeHeaderMismatch    = -32020
	CodeMissingCapability = -32021
	CodeBadVersion        = -32022
)

var levels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// Severity ranks a log level from 0, for debug. It is -1 for an unknown one.
func Severity(level string) int { return slices.Index(levels, level) }

// Origin returns the value of [MetaOrigin].
func Origin(server, instance, machine string) []byte {
	return Object{}.Add("server", Quote(server)).Add("instance", Quote(instance)).Add("machine", Quote(machine)).JSON()
}

// Implementation returns how mcplace names itself to a peer.
func Implementation() []byte {
	return Object{}.Add("name", Quote("mcplace")).Add("version", Quote(version.String())).JSON()
}

// ShuttingDown begins the message with which an endpoint that is closing refuses a request.
// It stays as it is, since a client of any version knows the refusal by it.
const ShuttingDown = "mcplace is shutting down"
