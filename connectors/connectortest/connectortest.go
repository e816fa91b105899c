// Package connectortest is the conformance suite that every connectors.Source and connectors.Sink must pass.
//
// A test's outage case runs first and alone, and the other cases then run in parallel. So the fixtures of one call of
// RunSource or RunSink can share a server.
package connectortest

import (
	"strings"
	"testing"
	"time"
)

const (
	// convergenceTimeout bounds the wait for data to arrive.
	convergenceTimeout = 30 * time.Second
	// cancellationTimeout bounds how long a call may outlast its context.
	cancellationTimeout = 5 * time.Second
)

// Server is the external system behind a fixture.
type Server struct {
	// Stop makes it unavailable and breaks its connections. Start makes it available again, with the same data.
	Stop, Start func()
	// Secret is a part of the connector's configuration that no error may contain.
	Secret string
}

func (s Server) expectOutageError(t *testing.T, err error) {
	t.Helper()
	if err == nil {
		t.Fatal("expected an error while the server is stopped")
	}
	if strings.Contains(err.Error(), s.Secret) {
		t.Errorf("the error contains the secret: %v", err)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// callAsync returns a channel that receives the result of call.
func callAsync(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func awaitResult(t *testing.T, result <-chan error, timeout time.Duration) error {
	t.Helper()
	select {
	case err := <-result:
		return err
	case <-time.After(timeout):
		t.Fatalf("the call has not returned after %v", timeout)
		return nil
	}
}
