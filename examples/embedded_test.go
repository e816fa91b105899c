package examples

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

func TestAnotherModuleEmbedsANode(t *testing.T) {
	// Go completes copies of go.mod and go.sum, so the example needs no change when Troupe's dependencies do.
	scratch := t.TempDir()
	for _, file := range []string{"embedded/go.mod", "../go.sum"} {
		text, err := os.ReadFile(file)
		if err == nil {
			err = os.WriteFile(filepath.Join(scratch, filepath.Base(file)), text, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	args := []string{"run", "-mod=mod", "-modfile", filepath.Join(scratch, "go.mod")}
	if build, _ := debug.ReadBuildInfo(); slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race") // which the build cache then has
	}
	var logs strings.Builder
	run := exec.CommandContext(t.Context(), "go", append(args, ".")...)
	run.Dir, run.Stderr, run.Env = "embedded", &logs, append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	if output, err := run.Output(); err != nil || string(output) != `{"customer":"c1","spent":105}`+"\n" {
		t.Fatalf("%v: %s\n%s", err, output, &logs)
	}
}
