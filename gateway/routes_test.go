package gateway

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"troupe/engine/access"
)

func TestEveryRouteNeedsATokenAndEveryAdminRouteAGrant(t *testing.T) {
	h := newHarness(t)
	openRoutes := []string{"GET /healthz", "GET /readyz", "GET /ws"} // a WebSocket may send its token in a message
	client := h.newToken(access.Grant{Action: access.Publish, Name: "*"}, access.Grant{Action: access.Subscribe, Name: "*"})
	wildcard := regexp.MustCompile(`\{.*?\}`)
	for _, pattern := range Routes() {
		if slices.Contains(openRoutes, pattern) {
			continue
		}
		route := wildcard.ReplaceAllString(pattern, "x")
		h.Expect([]any{route, h.send("", route, "")}, []any{route, "401 unauthorized"})
		if strings.Contains(route, " /admin/") || route == "GET /metrics" {
			h.Expect([]any{route, h.send(client, route, "")}, []any{route, "403 forbidden"})
		}
	}
}

func TestAnInvalidTokenIsRefused(t *testing.T) {
	h := newHarness(t)
	expired, err := newClaims(-time.Second, access.Anyone.Grants...).Sign(tokenSecret)
	h.Must(err)
	foreign, err := newClaims(time.Hour, access.Anyone.Grants...).Sign("another secret")
	h.Must(err)
	for token, expected := range map[string]string{expired: "401 token_expired", foreign: "401 unauthorized", "x": "401 unauthorized"} {
		answer := h.send(token, "GET /v1/topics/orders", "")
		h.Expect(answer, expected)
		h.Expect(answer.header.Get("WWW-Authenticate"), "Bearer")
	}
}

func TestUnknownRoutesAndForeignOriginsGetErrors(t *testing.T) {
	h := newHarness(t)
	h.Expect(h.send(h.admin, "GET /v1/missing", ""), "404 not_found")
	h.Expect(h.send(h.admin, "GET /admin/pipelines/missing", ""), "404 not_found")
	h.Expect(h.send(h.admin, "GET /healthz", "", "Origin", "https://foreign.example"), "403 forbidden")
	h.Expect(h.send("", "GET /healthz", "", "Origin", "http://localhost:3000"), `200 {"status":"ok"}`)
}

func TestOnlyAnAdminSeesWhyTheNodeIsNotReady(t *testing.T) {
	h := newHarness(t)
	for token, seesReason := range map[string]bool{"": false, h.admin: true} {
		answer := h.send(token, "GET /readyz", "")
		h.Expect(answer, "503 unavailable")
		h.Expect(strings.Contains(answer.body, "broker-1"), seesReason)
	}
}

func TestAdminActionsAreAuditedAndListedNewestFirst(t *testing.T) {
	h := newHarness(t)
	for _, body := range []string{"{}", "{}", "{}", "not JSON"} {
		h.send(h.admin, "PUT /admin/limits", body)
	}
	h.WaitUntil(func() any { return len(h.ListValues(AuditTopic.Name)) }, 4)
	var audit struct {
		Records []struct{ Who, Action, Outcome string }
	}
	h.Must(json.Unmarshal([]byte(h.send(h.admin, "GET /admin/audit?limit=2", "").body), &audit))
	h.Expect(audit.Records, "[{acme/alice PUT /admin/limits bad_request} {acme/alice PUT /admin/limits ok}]")
}

// Nodes of earlier releases send these names and fields during a rolling upgrade.
func TestPeerMethodsKeepTheirWireFormat(t *testing.T) {
	h := newHarness(t)
	for _, method := range []string{
		"actors", "shards", "restart", "replace", "drain", "search", "stats", "load", "demand", "streams", "unknown", "command",
	} {
		_, err := h.gateway.Answer(method, nil)
		h.Expect([]any{method, err}, []any{method, "unexpected end of JSON input"}) // and not that it is unknown
	}
	answer, err := h.gateway.Answer("actors", []byte(`{"Path":"/node/channels","Depth":1,"Limit":1,"After":""}`))
	h.Must(err)
	h.Expect(strings.HasPrefix(string(answer), `{"path":"/node/channels","kind":"group","node":"test",`), true)
	h.Expect(strings.HasSuffix(h.send(h.admin, "GET /admin/actors?depth=0", "").body, `"unanswered":[]}`), true)
}
