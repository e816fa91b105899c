// Package docs has the part of the documentation that the program prints.
package docs

import _ "embed" // for the schema

// ConfigSchema is the JSON Schema of the configuration.
//
//go:embed config.schema.json
var ConfigSchema []byte
