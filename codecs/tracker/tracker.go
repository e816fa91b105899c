// Package tracker is what the protocols of vehicle trackers have in common: the report, its signals, and
// the two interfaces between a protocol and a node.
package tracker

import (
	"encoding/json"
	"time"
)

// Codec speaks a protocol on one connection. Its methods never run at the same time, and must not wait.
type Codec interface {
	// Read takes the next bytes, which it may change but not keep. An error closes the connection.
	Read(data []byte) error
	// Command sends a command, whose answer goes to Link.Answer. The next comes only after that, or after a time-out.
	Command(Command) error
}

// Link is the node's end of one connection.
type Link interface {
	// Login reports whether the registry has the device with this code. A nil code is for a protocol that has none.
	Login(device string, code []byte) bool
	// Register asks for a code for the device. Done is called later, like a method of the codec.
	Register(device string, done func(code string, outcome Outcome))
	// Settings returns what the registry says of the device that has logged in.
	Settings() Settings
	// Reply writes to the device now.
	Reply(data []byte)
	// NewReport returns a blank report, which counts once it is given to Add. These and Acknowledge are only for Read.
	NewReport() *Report
	Add(*Report)
	// Acknowledge writes to the device once the reports that were added are stored, and never if they are not.
	Acknowledge(data []byte)
	// Answer ends the command under way, if there is one.
	Answer(Answer)
	// Drop counts input that is of no use, under a reason of one word.
	Drop(reason string)
}

// Introducer is a Link that wants to hear what a device says of itself, just before it registers or logs in.
// A node shows that to the operator if it does not know the device.
type Introducer interface {
	Introduce(facts map[string]string)
}

// Outcome is how a registration went.
type Outcome uint8

// The outcomes.
const (
	Registered Outcome = iota
	AlreadyRegistered
	UnknownDevice
)

// Settings are how to read one device.
type Settings struct {
	Model string
	Zone  *time.Location
	// Signals are the configured ones, which go before the standard ones.
	Signals []Mapping
}

// Command is something that a device is asked to do.
type Command struct {
	// Type is "locate", "text", "set_parameters" or "codec12".
	Type string `json:"type"`
	Text string `json:"text,omitempty"`
	// Parameters go by id, such as "0x0029".
	Parameters map[string]json.RawMessage `json:"parameters,omitempty"`
}

// Answer is what a device said to a command.
type Answer struct {
	// Result is "ok", "failed", "malformed" or "unsupported".
	Result string `json:"result"`
	Text   string `json:"text,omitempty"`
	Hex    string `json:"hex,omitempty"`
	// Located makes Report the report that was added last.
	Located bool            `json:"-"`
	Report  json.RawMessage `json:"report,omitempty"`
}
