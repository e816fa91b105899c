package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"troupe/actors/channel"
	"troupe/actors/limits"
	"troupe/actors/tree"
	"troupe/cluster/membership"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/engine/admission"
	"troupe/internal/actortest"
	"troupe/storage/log"
)

const tokenSecret = "a secret that only these tests use"

// harness is a gateway that requires tokens, on an embedded log. Its topics are:
//   - orders, which is partitioned by region, and whose grants' keys refer to region;
//   - binary, whose protobuf decoder accepts only the message "valid";
//   - sales.windows, which a pipeline writes.
type harness struct {
	*actortest.Harness
	gateway *Gateway
	server  *httptest.Server
	// admin is a token that grants everything.
	admin string
}

func newHarness(t *testing.T) *harness {
	t.Parallel()
	h := &harness{Harness: actortest.New(t)}
	topology := &Topology{
		Catalog: channel.Catalog{TopicKeys: map[string][]string{"orders": {"region"}}},
		Writers: map[string]string{"sales.windows": "pipeline sales"},
		Topics: map[string]Topic{
			"orders": {Topic: log.Topic{Name: "orders", Partitions: 3}, Key: "region"},
			"binary": {Topic: log.Topic{Name: "binary", Partitions: 1}, Decode: decodeMessage},
		},
	}
	for _, topic := range []log.Topic{AuditTopic, topology.Topics["orders"].Topic} {
		_, err := h.Log.Ensure(t.Context(), topic)
		h.Must(err)
	}
	noPeers := func(context.Context) ([]limits.Demand, int) { return nil, 0 }
	gate, err := limits.Start(h.Tree.Root, h.spawnGroup("tables"), h.Log, admission.Defaults(1000), noPeers)
	h.Must(err)
	h.WaitUntil(func() any { return gate.Ready() }, nil)
	h.gateway, err = New(Config{
		Self:     membership.Member{Name: actortest.NodeName, Roles: []string{RoleGateway}},
		Tree:     h.Tree,
		Log:      h.Log,
		Topology: func() *Topology { return topology },
		Gate:     gate,
		Channels: &channel.Directory{
			Parent: h.spawnGroup("channels"), Log: h.Log, Catalog: func() *channel.Catalog { return &topology.Catalog },
		},
		Connections: h.spawnGroup("connections"),
		Accept:      Tokens{Secret: tokenSecret},
		Logger:      h.Logger,
		Ready:       func() error { return errors.New("broker-1 is unavailable") },
		Stopping:    t.Context(),
	})
	h.Must(err)
	h.server = httptest.NewServer(h.gateway)
	t.Cleanup(h.server.Close)
	h.admin = h.newToken(access.Anyone.Grants...)
	return h
}

func decodeMessage(message []byte) ([]byte, error) {
	if string(message) != "valid" {
		return nil, errors.New("invalid wire format")
	}
	return []byte(`{"decoded":true}`), nil
}

func (h *harness) spawnGroup(name string) *tree.Ref {
	ref, err := h.Tree.Root.Spawn(tree.Group(name))
	h.Must(err)
	return ref
}

func newClaims(validFor time.Duration, grants ...access.Grant) Claims {
	registered := jwt.RegisteredClaims{Subject: "alice", ExpiresAt: jwt.NewNumericDate(time.Now().Add(validFor))}
	return Claims{RegisteredClaims: registered, Tenant: "acme", Grants: grants}
}

func (h *harness) newToken(grants ...access.Grant) string {
	token, err := newClaims(time.Hour, grants...).Sign(tokenSecret)
	h.Must(err)
	return token
}

// open sends a request such as "GET /healthz". headers are pairs of a name and a value.
func (h *harness) open(token, route, body string, headers ...string) *http.Response {
	h.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(h.Context(), method, h.server.URL+path, strings.NewReader(body))
	h.Must(err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	client := *h.server.Client()
	client.Timeout = 20 * time.Second
	opened, err := client.Do(request)
	h.Must(err)
	return opened
}

type response struct {
	status int
	header http.Header
	body   string
}

// String returns the status, and then the code of an error or else the body.
func (r response) String() string {
	var failure struct{ Error *wire.APIError }
	err := json.Unmarshal([]byte(r.body), &failure)
	if err == nil && failure.Error != nil {
		return fmt.Sprint(r.status, " ", failure.Error.Code)
	}
	return fmt.Sprint(r.status, " ", r.body)
}

// send is open, and reads the whole response.
func (h *harness) send(token, route, body string, headers ...string) response {
	h.Helper()
	opened := h.open(token, route, body, headers...)
	defer opened.Body.Close()
	data, err := io.ReadAll(opened.Body)
	h.Must(err)
	return response{opened.StatusCode, opened.Header, strings.TrimSpace(string(data))}
}
