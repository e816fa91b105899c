package config

import (
	"slices"
	"strings"
	"time"

	"troupe/codecs/tracker"
	"troupe/codecs/video"
	"troupe/engine/accumulator"
	"troupe/engine/fleet"
	"troupe/engine/operator/process"
)

// ActorKind is the process.KeyedProcessFunction.Kind of a Go program's actor.
const ActorKind = "keyed"

// Extensions are what a Go program adds to the names that a configuration may use.
type Extensions struct {
	Functions []*accumulator.Function
	Detectors []Detector
	Protocols []Protocol
	Actors    []*process.KeyedProcessFunction
}

// Detector is a kind of detector that runs within the node.
type Detector struct {
	Kind    string
	Analyse func(jpeg []byte) *video.Result
}

// Protocol is a kind of listener for devices.
type Protocol struct {
	Name string
	// Idle is the default of how long a device may be silent.
	Idle time.Duration
	New  func(tracker.Link) tracker.Codec
}

// HasDetector reports whether a kind of detector is built in, or among the extensions.
func (e Extensions) HasDetector(kind string) bool {
	for _, builtIn := range detectorKinds {
		if strings.EqualFold(builtIn.name, kind) {
			return true
		}
	}
	return slices.ContainsFunc(e.Detectors, func(other Detector) bool { return strings.EqualFold(other.Kind, kind) })
}

// HasProtocol reports whether a protocol is built in, or among the extensions.
func (e Extensions) HasProtocol(name string) bool {
	return slices.ContainsFunc(slices.Concat(builtInProtocols, e.Protocols), func(other Protocol) bool { return other.Name == name })
}

// ListProcessFunctions lists the keyed stages that are not rules: a Go program's actors, and the view of devices.
func (c Config) ListProcessFunctions() []*process.KeyedProcessFunction {
	if c.Devices.Protocols == nil {
		return c.Actors
	}
	return append(slices.Clip(c.Actors), fleet.Program())
}
