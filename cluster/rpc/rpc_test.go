package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"troupe/cluster/membership"
)

type greeting struct{ Text string }

// server is one node of a cluster in which "b" refuses, "c" hangs, "down" has failed, and the others answer.
type server struct{ name string }

var askGreeting = NewMethod("greet", 20*time.Millisecond, func(s server, request greeting) (greeting, error) {
	if s.name == "b" {
		return greeting{}, errors.New("refused")
	}
	return greeting{request.Text + " from " + s.name}, nil
})

var handlers = []Handler[server]{askGreeting}

func (s server) GetPeers() Peers { return Peers{Self: membership.Member{Name: s.name}, Transport: s} }

func (server) Members() ([]membership.Member, []string) {
	return []membership.Member{{Name: "a"}, {Name: "b"}, {Name: "c"}, {Name: "d"}}, []string{"down"}
}

func (s server) Ask(ctx context.Context, node, method string, request []byte) ([]byte, error) {
	if node == s.name {
		return nil, errors.New("a local call used the transport")
	}
	if node == "c" {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return Dispatch(server{node}, handlers, method, request)
}

func expect(t *testing.T, actual any, expected string) {
	t.Helper()
	if fmt.Sprint(actual) != expected {
		t.Errorf("got %v, expected %s", actual, expected)
	}
}

func TestAskAllAccountsForEveryNode(t *testing.T) {
	responses, unanswered := askGreeting.AskAll(t.Context(), server{"a"}, greeting{"hello"})
	expect(t, responses, "[{hello from a} {hello from d}]")
	expect(t, unanswered.Nodes, "[b c down]")
}

func TestAskReturnsAHandlersErrorAndNamesANodeThatTimesOut(t *testing.T) {
	for node, expected := range map[string]string{"b": "refused", "c": "c did not answer"} {
		_, err := askGreeting.Ask(t.Context(), server{"a"}, node, greeting{})
		expect(t, err, expected)
	}
}

func TestDispatchUsesPlainJSONAndRefusesAnUnknownMethod(t *testing.T) {
	response, err := Dispatch(server{"a"}, handlers, "greet", []byte(`{"Text":"hello","FromALaterRelease":1}`))
	expect(t, []any{string(response), err}, `[{"Text":"hello from a"} <nil>]`)
	_, err = Dispatch(server{"a"}, handlers, "other", nil)
	expect(t, err, `this node does not know the question "other"`)
}

type standalone struct{}

func (standalone) GetPeers() Peers { return Peers{Self: membership.Member{Name: "a"}} }

func TestANodeOnItsOwnAsksOnlyItself(t *testing.T) {
	askDouble := NewMethod("double", time.Second, func(_ standalone, number int) (int, error) { return 2 * number, nil })
	responses, unanswered := askDouble.AskAll(t.Context(), standalone{}, 21)
	encoded, err := json.Marshal(unanswered)
	expect(t, []any{responses, string(encoded), err}, `[[42] {"unanswered":[]} <nil>]`)
	_, err = askDouble.Ask(t.Context(), standalone{}, "b", 21)
	expect(t, err, "b cannot be reached, since this node is not in a cluster")
}
