// Package rpc calls typed methods on the nodes of a cluster.
//
// Invariants:
//   - On the wire, a call is the method's name and the JSON of its request, and an answer is the JSON of its response.
//     Nodes of different releases call each other during a rolling upgrade, so a method's name and the JSON names of
//     its fields must not change.
//   - A call to the local node is a function call, with no encoding and no timeout.
//   - AskAll reports each node exactly once: by its response, or in Unanswered.
package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"troupe/cluster/membership"
)

// Transport reaches the other nodes. *membership.Cluster implements it.
type Transport interface {
	Ask(ctx context.Context, node, method string, request []byte) (response []byte, err error)
	Members() (alive []membership.Member, failed []string)
}

// Peers is the cluster as one node sees it.
type Peers struct {
	Self membership.Member
	// Transport is nil for a node on its own.
	Transport Transport
}

// ListMembers includes the local node in alive.
func (p Peers) ListMembers() (alive []membership.Member, failed []string) {
	if p.Transport == nil {
		return []membership.Member{p.Self}, nil
	}
	return p.Transport.Members()
}

// Server is the receiver of methods. Each node has one.
type Server interface {
	GetPeers() Peers
}

// Method is a function that any node can call on any other. Its type parameters keep both ends consistent.
type Method[S Server, Request, Response any] struct {
	name    string
	timeout time.Duration
	handle  func(S, Request) (Response, error)
}

// NewMethod declares a method. Other nodes can call it once it is among the handlers that are given to Dispatch.
func NewMethod[S Server, Request, Response any](
	name string, timeout time.Duration, handle func(S, Request) (Response, error),
) Method[S, Request, Response] {
	return Method[S, Request, Response]{name: name, timeout: timeout, handle: handle}
}

// Ask calls the method on one node. local is the caller's own server.
func (m Method[S, Request, Response]) Ask(ctx context.Context, local S, node string, request Request) (Response, error) {
	peers := local.GetPeers()
	if node == peers.Self.Name {
		return m.handle(local, request)
	}
	var response Response
	if peers.Transport == nil {
		return response, fmt.Errorf("%s cannot be reached, since this node is not in a cluster", node)
	}
	body, err := json.Marshal(request)
	if err != nil {
		return response, err
	}
	ctx, cancel := context.WithTimeout(ctx, m.timeout)
	defer cancel()
	body, err = peers.Transport.Ask(ctx, node, m.name, body)
	if errors.Is(err, context.DeadlineExceeded) {
		return response, fmt.Errorf("%s did not answer", node)
	}
	if err != nil {
		return response, err
	}
	err = json.Unmarshal(body, &response)
	return response, err
}

// Unanswered has the sorted names of the nodes that are down, or whose call failed. Nodes is never nil.
type Unanswered struct {
	Nodes []string `json:"unanswered"`
}

// AskAll calls the method on every node concurrently, and returns the responses in the order of the nodes' names.
func (m Method[S, Request, Response]) AskAll(ctx context.Context, local S, request Request) ([]Response, Unanswered) {
	alive, failed := local.GetPeers().ListMembers()
	results := make([]Response, len(alive))
	errs := make([]error, len(alive))
	var calls sync.WaitGroup
	for i, member := range alive {
		calls.Go(func() { results[i], errs[i] = m.Ask(ctx, local, member.Name, request) })
	}
	calls.Wait()
	var responses []Response
	unanswered := append([]string{}, failed...)
	for i, member := range alive {
		if errs[i] == nil {
			responses = append(responses, results[i])
		} else {
			unanswered = append(unanswered, member.Name)
		}
	}
	slices.Sort(unanswered)
	return responses, Unanswered{Nodes: unanswered}
}

// Handler is a Method with any request and response types.
type Handler[S Server] interface {
	getName() string
	serve(server S, body []byte) ([]byte, error)
}

// Dispatch answers another node's call of the method name.
func Dispatch[S Server](server S, handlers []Handler[S], name string, body []byte) ([]byte, error) {
	for _, handler := range handlers {
		if handler.getName() == name {
			return handler.serve(server, body)
		}
	}
	return nil, fmt.Errorf("this node does not know the question %q", name)
}

func (m Method[S, Request, Response]) getName() string { return m.name }

func (m Method[S, Request, Response]) serve(server S, body []byte) ([]byte, error) {
	var request Request
	err := json.Unmarshal(body, &request)
	if err != nil {
		return nil, err
	}
	response, err := m.handle(server, request)
	if err != nil {
		return nil, err
	}
	return json.Marshal(response)
}
