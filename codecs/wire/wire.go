// Package wire encodes the messages of /ws and /v1/sse. docs/protocol.md describes them.
package wire

import (
	"errors"
	"fmt"
)

const (
	// Version is the `v` of every message.
	Version = 1
	// ProtoSubprotocol is the WebSocket subprotocol that carries a Frame in each message.
	ProtoSubprotocol = "troupe.v1.proto"
)

// APIError is an error as clients see it, over HTTP and WebSocket alike.
type APIError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
	// A refusal under load also has a reason, and the seconds after which to try again.
	Reason     string `json:"reason,omitempty"`
	RetryAfter int    `json:"retry_after,omitempty"`
}

func (f *APIError) Error() string { return f.Message }

// The codes of faults.
const (
	BadRequest   = "bad_request"
	Unauthorized = "unauthorized"
	TokenExpired = "token_expired"
	Forbidden    = "forbidden"
	NotFound     = "not_found"
	Replaced     = "replaced"
	TimedOut     = "timed_out"
	Interrupted  = "interrupted"
	Conflict     = "conflict"
	TooLarge     = "too_large"
	TooMany      = "too_many"
	Unavailable  = "unavailable"
	DiskFull     = "disk_full"
)

// CloseCodes has the WebSocket close code for each fault that ends a connection.
var CloseCodes = map[string]uint16{Unavailable: 1001, TooLarge: 1009, TokenExpired: 4001, Replaced: 4002, Unauthorized: 4003, TimedOut: 4008}

// Errorf makes an APIError.
func Errorf(code, format string, args ...any) *APIError {
	return &APIError{Code: code, Message: fmt.Sprintf(format, args...)}
}

// AsAPIError gives an error with no code of its own the code for "try again".
func AsAPIError(err error) *APIError {
	if fault, ok := errors.AsType[*APIError](err); ok {
		return fault
	}
	return &APIError{Code: Unavailable, Message: err.Error()}
}
