// Package worker runs native code in processes of its own, each under an actor. A crash there costs one frame.
package worker

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"troupe/codecs/stored"
	"troupe/codecs/wire"
)

// startTime includes loading a model, which for TensorRT means compiling it.
const startTime = 10 * time.Minute

// Find returns the program "vision" or "ocr", which lies in lib/troupe beside the node's bin directory.
func Find(name string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	program := filepath.Join(cmp.Or(os.Getenv("TROUPE_LIB"), filepath.Join(filepath.Dir(self), "..", "lib", "troupe")), name)
	if _, err := os.Stat(program); err != nil {
		return "", fmt.Errorf("%s is not built in: there is no %s. Build with `make build` or `make install`", map[string]string{"vision": "video", "ocr": "OCR"}[name], program)
	}
	return program, nil
}

// Process is a running worker program.
type Process struct {
	command *exec.Cmd
	input   io.Writer
	sending []byte
	pipe    *os.File
	output  *bufio.Reader
	wait    func() error

	mu   sync.Mutex
	said []byte // the end of its standard error
}

// ErrSetup means that the program has refused its setup, and would do so again.
var ErrSetup = errors.New("cannot start")

// How far a process yields the CPU to the node, so that alarms and dashboards do not wait for video or OCR.
const (
	Low    = "3" // for a camera, which cannot skip work
	Lower  = "10"
	Lowest = "12"
)

// Answer is a process's, and has a code if it is a fault.
type Answer interface {
	proto.Message
	GetCode() string
	GetMessage() string
}

// Start runs the program until ctx ends or it is closed, and waits for its answer to the setup.
func Start(ctx context.Context, program, niceness string, setup proto.Message, ready Answer) (_ *Process, err error) {
	p := &Process{command: exec.CommandContext(ctx, "nice", "-n", niceness, program)}
	var theirs *os.File
	if p.pipe, theirs, err = os.Pipe(); err != nil {
		return nil, err
	}
	p.command.ExtraFiles, p.command.Stderr = []*os.File{theirs}, p
	p.output, p.wait = bufio.NewReaderSize(p.pipe, 64<<10), sync.OnceValue(p.command.Wait)
	p.command.Env = append(os.Environ(), "GOMAXPROCS=1", "GOGC=300", "OPENBLAS_NUM_THREADS=1", "OMP_THREAD_LIMIT=1", "MALLOC_ARENA_MAX=1", "ORT_DISABLE_TELEMETRY=1")
	if p.input, err = p.command.StdinPipe(); err == nil {
		err = p.command.Start()
	}
	if err = errors.Join(err, theirs.Close()); err != nil {
		return nil, errors.Join(err, p.pipe.Close())
	}
	if err = p.Exchange(setup, ready, startTime); err == nil && ready.GetCode() != "" {
		err = fmt.Errorf("%w: %w", ErrSetup, &wire.APIError{Code: ready.GetCode(), Message: ready.GetMessage()})
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

// Exchange sends a question, unless it is nil, and reads the answer. After an error the process has ended.
func (p *Process) Exchange(question, answer proto.Message, timeout time.Duration) (err error) {
	watchdog := time.AfterFunc(timeout, p.kill)
	if question != nil {
		err = p.send(question)
	}
	if err == nil {
		err = protodelim.UnmarshalOptions{MaxSize: -1}.UnmarshalFrom(p.output, answer)
	}
	if !watchdog.Stop() {
		return fmt.Errorf("nothing came for %v", timeout)
	} else if err == nil {
		return nil
	}
	p.kill()
	return p.Wait()
}

func (p *Process) send(m proto.Message) error {
	p.sending = stored.Append(protowire.AppendVarint(p.sending[:0], uint64(proto.Size(m))), m)
	_, err := p.input.Write(p.sending)
	if cap(p.sending) > 4<<20 {
		p.sending = nil
	}
	return err
}

// ExchangeUntil is Exchange for work that can be called off. Once ctx ends it sends cancel, and allows the answer a last while.
func (p *Process) ExchangeUntil(ctx context.Context, question, cancel, answer proto.Message, grace time.Duration) error {
	answered, watched := make(chan struct{}), make(chan struct{})
	sent := make(chan error, 1)
	go func() {
		defer close(watched)
		select {
		case <-answered:
			return
		case <-ctx.Done():
		}
		defer time.AfterFunc(grace, p.kill).Stop()
		if <-sent == nil {
			_ = p.send(cancel) // if this fails, so does the reading
		}
		<-answered
	}()
	sent <- p.send(question)
	err := p.Exchange(nil, answer, time.Hour)
	close(answered)
	<-watched
	return err
}

// Wait returns why the process has ended, once it has.
func (p *Process) Wait() error {
	err := cmp.Or(p.wait(), io.EOF)
	p.mu.Lock()
	defer p.mu.Unlock()
	return fmt.Errorf("%s (%w)", cmp.Or(strings.Join(strings.Fields(string(p.said)), " "), "the process ended"), err)
}

// Write takes the process's standard error. It keeps whole lines, so that an address in them stays recognisable.
func (p *Process) Write(data []byte) (int, error) {
	const kept = 1000
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.said = append(p.said, data...); len(p.said) > kept; {
		_, rest, _ := strings.Cut(string(p.said), "\n")
		p.said = []byte(rest)
	}
	return len(data), nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.command.Process.Pid }

func (p *Process) kill() { _ = p.command.Process.Kill() }

// Close ends the process, if there is one.
func (p *Process) Close() {
	if p != nil {
		p.kill()
		_, _ = p.wait(), p.pipe.Close()
	}
}
