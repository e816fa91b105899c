package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"troupe/internal/testutil"
)

// reader does what a page says, in a directory and on ports of its own.
type reader struct {
	*node
	ports *strings.Replacer
}

func newReader(t *testing.T) reader {
	n := newNode(t, "")
	devices := testutil.FreeAddress()
	must(t, os.Mkdir(filepath.Join(n.Dir, "bin"), 0o700))
	must(t, os.Symlink(binary, filepath.Join(n.Dir, "bin", "troupe")))
	n.Env = append(n.Env, "PATH="+filepath.Join(n.Dir, "bin")+":"+os.Getenv("PATH"), "TROUPE_URL="+n.Address, "TROUPE_LISTEN="+n.Address, "GORACE=atexit_sleep_ms=0")
	return reader{n, strings.NewReplacer(
		"127.0.0.1:8080", n.Address, "127.0.0.1:5027", devices, "127.0.0.1/5027", strings.Replace(devices, ":", "/", 1), "make build && ", "", "bin/troupe", "troupe",
	)}
}

// save writes a configuration, if the prose before it names a file.
func (r reader) save(block testutil.Block) {
	if name := regexp.MustCompile("`(\\w+\\.yaml)`[^`]*$").FindStringSubmatch(block.Before); name != nil && block.Language == "yaml" {
		must(r.t, os.WriteFile(filepath.Join(r.Dir, name[1]), []byte(r.ports.Replace(block.Text)), 0o600))
	}
}

// do runs a script, and checks that it prints the lines, in which … stands for anything.
func (r reader) do(script, lines string) {
	if script = r.ports.Replace(script); strings.HasPrefix(script, "troupe run") {
		r.Command = []string{"bash", "-c", "exec " + script}
		r.run()
		return
	}
	try := func() error {
		ctx, cancel := context.WithTimeout(r.t.Context(), testTimeout)
		defer cancel()
		shell := exec.CommandContext(ctx, "bash", "-e", "-o", "pipefail", "-c", script)
		shell.Dir, shell.Env = r.Dir, append(os.Environ(), r.Env...)
		output, err := shell.CombinedOutput()
		for line := range strings.Lines(lines) {
			if !regexp.MustCompile(strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(line)), "…", ".*")).Match(output) {
				return fmt.Errorf("%s\ndid not print %s\nbut: %s", script, line, output)
			}
		}
		if err != nil {
			return fmt.Errorf("%s\n%w: %s", script, err, output)
		}
		return nil
	}
	if strings.HasPrefix(script, "curl") && strings.Count(script, "\n") == 1 { // it only looks, and may be early
		waitUntil(r.t, try)
	} else {
		must(r.t, try())
	}
}

func TestTheDocsCommandsPrintWhatTheyShow(t *testing.T) {
	t.Parallel()
	for _, page := range []string{"devices", "alarms"} {
		t.Run(page, func(t *testing.T) {
			t.Parallel()
			r, shown := newReader(t), 0
			blocks, err := testutil.Blocks("docs/" + page + ".md")
			must(t, err)
			for i, block := range blocks {
				if r.save(block); block.Language == "sh" && i+1 < len(blocks) && blocks[i+1].Language == "text" {
					r.do(block.Text, blocks[i+1].Text)
					shown++
				} else if block.Language == "sh" {
					r.do(block.Text, "")
				}
			}
			if shown == 0 {
				t.Fatal("the page shows no command's output")
			}
		})
	}
}

func TestTheReadmeLeadsToALiveView(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	blocks, err := testutil.Blocks("README.md")
	must(t, err)
	var tail *testutil.Process
	for _, block := range blocks {
		r.save(block)
		for line := range strings.Lines(r.ports.Replace(block.Text)) {
			switch {
			case block.Language != "sh" || !regexp.MustCompile(`troupe (run|send|tail|tree)`).MatchString(line):
			case strings.HasPrefix(line, "troupe tail"):
				tail = &testutil.Process{Command: []string{"bash", "-c", "exec " + line}, Dir: r.Dir, Env: r.Env}
				must(t, tail.Start())
				t.Cleanup(tail.Kill)
			default:
				r.do(line, "")
			}
		}
	}
	if tail == nil {
		t.Fatal("the README follows no view")
	}
	waitUntil(t, func() error { return contains(tail.Output(), "east", "39.98") })
}
