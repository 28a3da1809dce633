// Package build identifies the running binary.
package build

import "runtime/debug"

var version string // set by the linker in release builds

// Version is the release's version, else the module's, else "dev".
func Version() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}
