package config

import (
	"fmt"
	"os"

	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
	"troupe/engine/definition"
	"troupe/engine/plan"
)

// This file combines a file with definitions from the catalog.

// input is everything that a Config is parsed from.
type input struct {
	name       string
	text       []byte
	extensions Extensions
	// files caches the files that the text names, so that WithDefinitions sees them as Parse did.
	files map[string][]byte
	// definitions replace the text's pipelines of the same names.
	definitions map[string]*stored.Definition
}

func (in input) readFile(path string) ([]byte, error) {
	content, isCached := in.files[path]
	if isCached {
		return content, nil
	}
	content, err := os.ReadFile(path)
	if err == nil {
		in.files[path] = content
	}
	return content, err
}

// ListDefinitions returns each pipeline's definition by its name.
func (c Config) ListDefinitions() map[string]*stored.Definition {
	definitions := map[string]*stored.Definition{}
	for _, p := range c.Pipelines {
		definitions[p.Name] = p.Encode()
	}
	return definitions
}

// WithDefinitions returns the file's configuration with some pipelines defined otherwise, and with the settings that
// their topics, roll-ups, rules and sinks derive from them. The error names what does not fit those definitions.
// The result is usable even then, and lacks those parts.
func (c Config) WithDefinitions(definitions map[string]*stored.Definition) (Config, error) {
	own, isSame := c.ListDefinitions(), true
	for name, each := range definitions {
		isSame = isSame && proto.Equal(each, own[name])
	}
	if isSame {
		return c, nil
	}
	in := c.input
	in.definitions = definitions
	combined, err := in.parse(&c)
	combined.Reread = c.Reread
	return combined, err
}

// CompileDefinition compiles a definition with this configuration's decoders and functions.
func (c Config) CompileDefinition(encoded *stored.Definition) (*plan.Plan, error) {
	environment := definition.Environment{Decode: c.GetTopic(encoded.From).Decode, Functions: c.input.extensions.Functions}
	decoded, err := definition.Decode(encoded, environment)
	var compiled *plan.Plan
	if err == nil {
		compiled, err = plan.Compile(decoded)
	}
	if err != nil {
		return nil, fmt.Errorf("this node cannot run the catalog's version of %s: %w", encoded.Name, err)
	}
	return compiled, nil
}
