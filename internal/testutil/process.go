// Package testutil runs real processes on loopback for tests and benchmarks.
package testutil

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Root returns the checkout's directory.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

var handedOut sync.Map

// FreeAddress returns a loopback address that stays free across a restart, since the kernel hands out only higher ports.
func FreeAddress() string {
	for {
		address := "127.0.0.1:" + strconv.Itoa(10_000+rand.IntN(10_000))
		if _, used := handedOut.LoadOrStore(address, true); used {
			continue
		}
		if listener, err := net.Listen("tcp", address); err == nil && listener.Close() == nil {
			return address
		}
	}
}

// Await calls check until it returns nil, and after the timeout returns its last error.
func Await(timeout time.Duration, check func() error) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// Process is a program that can be killed and started again.
type Process struct {
	Command []string
	Env     []string
	Dir     string

	cmd    *exec.Cmd
	exited chan struct{}
	mu     sync.Mutex
	output bytes.Buffer
}

// Start runs the program. It cannot outlive this process.
func (p *Process) Start() error {
	cmd, exited, started := exec.Command(p.Command[0], p.Command[1:]...), make(chan struct{}), make(chan error)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = append(os.Environ(), p.Env...), p.Dir, p, p
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	p.cmd, p.exited = cmd, exited
	go func() {
		defer close(exited)
		runtime.LockOSThread() // the signal comes when the starting thread ends
		err := cmd.Start()
		if started <- err; err == nil {
			_ = cmd.Wait() // ExitCode has the outcome
		}
	}()
	return <-started
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns what all of its runs have printed.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, if the process still runs.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Stop sends a signal, and returns the exit code.
func (p *Process) Stop(signal syscall.Signal) int {
	p.Signal(signal)
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Kill is kill -9.
func (p *Process) Kill() { p.Stop(syscall.SIGKILL) }

// await is Await, cut short if the process ends.
func (p *Process) await(timeout time.Duration, check func(context.Context) error) (err error) {
	_ = Await(timeout, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		select {
		case <-p.exited:
			err = errors.New("it has exited")
			return nil
		default:
			err = check(ctx)
			return err
		}
	})
	if err != nil {
		return fmt.Errorf("%s is not ready: %w\n%s", strings.Join(p.Command, " "), err, p.Output())
	}
	return nil
}
