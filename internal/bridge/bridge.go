// Package bridge gives package troupetest the internal forms of package troupe's values,
// so that no internal type shows in the public API. Package troupe sets both functions.
package bridge

import "troupe/config"

var (
	// UnwrapConfig takes a troupe.Config.
	UnwrapConfig func(c any) config.Config
	// CompileExtension checks a troupe.Extension, and returns it as the only one in the result.
	CompileExtension func(extension any) (config.Extensions, error)
)
