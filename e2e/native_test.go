package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"troupe/internal/testutil"
)

// From 1.83 on, Leptonica installs libleptonica and no liblept. This gives the installed one that layout.
func TestOCRLinksWithTheLibraryNameThatPkgConfigGives(t *testing.T) {
	t.Parallel()
	queryLeptonica := func(flag string) string {
		output, err := exec.Command("pkg-config", flag, "lept").Output()
		must(t, err)
		return strings.TrimSpace(string(output))
	}
	directory := t.TempDir()
	libraryName := strings.TrimPrefix(queryLeptonica("--libs-only-l"), "-l")
	installed := filepath.Join(queryLeptonica("--variable=libdir"), "lib"+libraryName+".so")
	must(t, os.Symlink(installed, filepath.Join(directory, "libleptonica.so")))
	must(t, os.WriteFile(filepath.Join(directory, "liblept.so"), []byte("INPUT(liblept-is-not-installed)"), 0o600))
	description := "Name: leptonica\nDescription: renamed\nVersion: 1.84.0\n" +
		"Libs: -L" + directory + " -lleptonica\nCflags: " + queryLeptonica("--cflags")
	must(t, os.WriteFile(filepath.Join(directory, "lept.pc"), []byte(description), 0o600))

	// The build cache ignores pkg-config's output. A flag that is new on each run rebuilds the one package that uses it.
	build := exec.Command(testutil.Root()+"/scripts/native", "go", "build", "-gcflags=troupe/engine/ocr/native=-D="+directory,
		"-ldflags=-extldflags=-L"+directory, "-o", filepath.Join(directory, "ocr"), "./cmd/ocr")
	build.Dir = testutil.Root()
	build.Env = append(os.Environ(), "PKG_CONFIG_PATH="+directory)
	output, err := build.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}
