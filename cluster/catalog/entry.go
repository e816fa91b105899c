package catalog

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
)

// Entry is what the catalog has of one stage. Its methods return copies.
type Entry struct {
	// Build is the active build, which owns the result topic. After an offline reset it has no Definition.
	Build *stored.Pipeline
	// Next is the build that will replace Build, or nil.
	Next *stored.Pipeline
	// ObsoleteVersions has the versions that a change has replaced or cancelled, oldest first.
	ObsoleteVersions []string
	// RetiredGenerations has the builds whose topics or group are still to be deleted.
	// Of the active build, only the staging topic is.
	RetiredGenerations []string
}

// ComputeVersion returns a hash of all of a definition's settings, or "" for nil.
func ComputeVersion(settings *stored.Definition) string {
	if settings == nil {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(stored.Append(nil, settings)))
}

func newGeneration(seed string) string { return fmt.Sprintf("%.4x", sha256.Sum256([]byte(seed))) }

// NewRebuild returns a build, with a new generation, that waits to be built beside the active one.
func NewRebuild(active *stored.Pipeline, definition string, settings *stored.Definition, replacesResults bool) *stored.Pipeline {
	return &stored.Pipeline{
		Version: stored.Version, Generation: newGeneration(rand.Text()), Previous: active.Generation, Kind: active.Kind,
		Definition: definition, Settings: settings, To: settings.To, ReplacesResults: replacesResults,
		Phase: stored.Phase_WAITING,
	}
}

// GetServing returns the build whose live view clients see.
func (e Entry) GetServing() *stored.Pipeline {
	if e.Next.GetPhase() == stored.Phase_SWITCHING {
		return e.Next
	}
	return e.Build
}

// GetTarget returns the build that will serve once every change is complete.
func (e Entry) GetTarget() *stored.Pipeline { return cmp.Or(e.Next, e.Build) }

// GetPhase returns the phase of the target build.
func (e Entry) GetPhase() stored.Phase { return e.GetTarget().GetPhase() }

// IsTakingOver reports whether a rebuild is past the point at which it can be cancelled, and is not complete.
func (e Entry) IsTakingOver() bool { return e.GetPhase() >= stored.Phase_SWITCHING }

// FindBuild returns the active or next build with this generation, or nil.
func (e Entry) FindBuild(generation string) *stored.Pipeline {
	for _, build := range []*stored.Pipeline{e.Build, e.Next} {
		if build != nil && build.Generation == generation {
			return build
		}
	}
	return nil
}

// IsObsolete reports whether settings are those of a version that has been replaced or cancelled.
func (e Entry) IsObsolete(settings *stored.Definition) bool {
	version := ComputeVersion(settings)
	return version != ComputeVersion(e.GetTarget().GetSettings()) && slices.Contains(e.ObsoleteVersions, version)
}

// WithNext replaces the next build, which may be nil, and retires the one that there was.
func (e Entry) WithNext(next *stored.Pipeline) Entry {
	if e.Next != nil {
		e = e.WithRetired(e.Next.Generation)
	}
	e.Next = next
	return e
}

// WithRetired adds a generation to RetiredGenerations.
func (e Entry) WithRetired(generation string) Entry {
	e.RetiredGenerations = append(without(e.RetiredGenerations, generation), generation)
	return e
}

// WithoutRetired removes a generation from RetiredGenerations.
func (e Entry) WithoutRetired(generation string) Entry {
	e.RetiredGenerations = without(e.RetiredGenerations, generation)
	return e
}

// WithEdit applies edit to a copy of each build.
func (e Entry) WithEdit(edit func(*stored.Pipeline)) Entry {
	for _, build := range []**stored.Pipeline{&e.Build, &e.Next} {
		if *build != nil {
			*build = proto.CloneOf(*build)
			edit(*build)
		}
	}
	return e
}

// WithTargetEdit applies edit to a copy of the target build.
func (e Entry) WithTargetEdit(edit func(*stored.Pipeline)) Entry {
	generation := e.GetTarget().GetGeneration()
	return e.WithEdit(func(build *stored.Pipeline) {
		if build.Generation == generation {
			edit(build)
		}
	})
}

// WithPhase sets the phase of the target build.
func (e Entry) WithPhase(phase stored.Phase) Entry {
	return e.WithTargetEdit(func(build *stored.Pipeline) { build.Phase = phase })
}

func (e Entry) encode(name string) *stored.CatalogEntry {
	return &stored.CatalogEntry{
		Name: name, Build: e.Build, Next: e.Next, ObsoleteVersions: e.ObsoleteVersions, RetiredGenerations: e.RetiredGenerations,
	}
}

func without(list []string, element string) []string {
	return slices.DeleteFunc(slices.Clone(list), func(other string) bool { return other == element })
}
