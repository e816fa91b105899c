package e2e

import (
	"context"
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"troupe/client"
	"troupe/engine/access"
	"troupe/gateway"
)

const (
	testSecret = "TROUPE_SECRET=the secret of these tests"
	shops      = "pipelines:\n  $P: {from: $P.in, time: ts, key: shop, window: {size: 1h, every: 1m, idle: 300ms}, aggregate: {orders: count(), revenue: sum(price)}}\n"
)

func runWithSecret(t *testing.T, config string, flags ...string) *node {
	n := newNode(t, config, flags...)
	n.Env = []string{testSecret}
	n.run()
	return n
}

func (n *node) token(flags string) string {
	n.t.Helper()
	token, err := n.cli("token " + flags)
	if err != nil {
		n.t.Fatal(token)
	}
	return strings.TrimSpace(token)
}

// briefToken grants everything. It is made here, since starting a process could take much of its time.
func briefToken(lasts time.Duration) string {
	claims := gateway.Claims{Grants: access.Anyone.Grants}
	claims.ExpiresAt = jwt.NewNumericDate(time.Now().Add(lasts))
	token, _ := claims.Sign(strings.TrimPrefix(testSecret, "TROUPE_SECRET=")) // the node would refuse an empty one
	return token
}

// peek is request for an answer that may never end.
func (n *node) peek(method, path, body, token string) string {
	ctx, cancel := context.WithTimeout(n.t.Context(), testTimeout)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, method, "http://"+n.Address+n.expand(path), strings.NewReader(body))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "no answer"
	}
	defer response.Body.Close()
	if response.Header.Get("Content-Type") == "text/event-stream" {
		time.AfterFunc(2500*time.Millisecond, cancel)
	}
	answer, _ := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s", response.StatusCode, answer)
}

func TestNoRouteIsOpen(t *testing.T) {
	t.Parallel()
	n := runWithSecret(t, shops, "--name", "n")
	all := n.token("--publish * --subscribe * --admin")
	const theirs = "rival" // the other tenant, whose name is in each of its rows
	n.Token = func(context.Context) (string, error) { return all, nil }
	for _, at := range []time.Time{time.Now(), time.Now().Add(-10 * time.Minute)} {
		_, err := n.Publish(t.Context(), n.name+".in", []byte(event(at, `"shop":"rival","price":1`)+event(at, `"shop":"mine","price":777`)+`{"shop":"rival"}`))
		must(t, err)
	}
	waitUntil(t, func() error { return contains(n.peek("GET", "/v1/topics/$P.windows", "", all), theirs, `"mine"`) })

	claims := gateway.Claims{Grants: access.Anyone.Grants}
	endless, _ := claims.Sign(strings.TrimPrefix(testSecret, "TROUPE_SECRET="))
	claims.ExpiresAt = jwt.NewNumericDate(time.Now().Add(time.Hour))
	forged, _ := claims.Sign("another secret")
	unsigned, _ := jwt.NewWithClaims(jwt.SigningMethodNone, claims).SignedString(jwt.UnsafeAllowNoneSignatureType)
	invalid := []string{"", "garbage", forged, unsigned, endless, n.token("--subscribe * --publish * --admin --ttl=-1s")}
	elsewhere := n.token(`--subscribe other --subscribe topic:other --publish other --video other --grant {"action":"admin","name":"other"}`)
	tenant := n.token("--subscribe * --publish * --keys mine --fields orders")

	channels := []string{"$P", "$P/buckets", "topic:$P.in", "topic:$P.windows", "topic:$P.rejects"}
	for _, route := range gateway.Routes() {
		method, pattern, _ := strings.Cut(route, " ")
		if pattern == "/healthz" || pattern == "/readyz" || pattern == "/ws" {
			continue
		}
		for _, name := range channels {
			topic, isTopic := strings.CutPrefix(name, "topic:")
			if named := strings.Contains(pattern, "{topic}") == isTopic && strings.HasPrefix(pattern, "/v1/") && strings.Contains(pattern, "{"); !named && name != "$P" && pattern != "/v1/sse" {
				continue
			}
			path := strings.NewReplacer("{topic}", topic, "{name...}", name, "{pipeline}", "$P", "{node}", "n", "{stream}", "gate", "{profile}", "heap", "{id}", "7", "{set}", "s").Replace(pattern)
			if pattern == "/v1/sse" {
				path += "?channel=" + name
			}
			body := event(time.Now(), `"shop":"rival"`)
			for _, token := range invalid {
				must(t, contains(route+n.peek(method, path, body, token), route+"401"))
			}
			if answer := n.peek(method, path, body, elsewhere); !strings.HasPrefix(answer, "403") && answer != "200 {\"views\":[]}\n" && pattern != "/v1/reports" {
				t.Errorf("%s, with a wrong scope: %s", path, answer)
			}
			answer := n.peek(method, path, body, tenant)
			refused := strings.HasPrefix(answer, "403")
			if strings.Contains(answer, theirs) || strings.Contains(answer, "777") || (!refused && (!strings.HasPrefix(pattern, "/v1/") || route == "POST /v1/topics/{topic}")) {
				t.Errorf("%s, as another tenant: %s", path, answer)
			}
		}
	}
	must(t, contains(n.peek("GET", "/v1/views/$P", "", tenant), `{"shop":"mine","orders":2}`))
	must(t, contains(n.peek("GET", "/v1/topics/$P.windows", "", tenant), `"revision":0,"shop":"mine","orders":1}`))
	must(t, contains(n.peek("GET", "/v1/sse?channel=$P&token="+tenant, "", "")+n.get("/v1/views/$P?token="+tenant), `"orders":2`, "401"))

	n.Token = nil
	n.dial().say(`{"v":1,"type":"subscribe","channel":"$P"}`, `"code":"unauthorized"`, "4003")
	for _, token := range invalid {
		n.dial().say(`{"v":1,"type":"auth","token":"`+token+`"}`, "closed: 400")
	}
	wrong, other := n.dial(), n.dial()
	wrong.say(`{"v":1,"type":"auth","token":"` + elsewhere + `"}`)
	other.say(`{"v":1,"type":"auth","token":"` + tenant + `"}`)
	var heard string
	for _, name := range channels {
		wrong.say(`{"v":1,"type":"subscribe","channel":"`+name+`"}`, "forbidden")
		heard += other.say(`{"v":1,"type":"subscribe","channel":"`+name+`"}`, n.expand(name))
	}
	for _, k := range []talk{wrong, other} {
		k.say(`{"v":1,"type":"publish","topic":"$P.in","payload":[{"shop":"mine"},{"shop":"rival"}]}`, "forbidden")
	}
	n.peek("POST", "/v1/topics/$P.in", event(time.Now(), `"shop":"rival"`), all)
	heard += other.say(`{"v":1,"type":"publish","topic":"$P.in","payload":[`+event(time.Now(), `"shop":"mine","price":777`)+`]}`, `"orders":3`, `[{"shop":"mine"}]`)
	must(t, errors.Join(count(heard, theirs, 0), count(heard, "777", 0), count(n.Output(), tenant, 0)))
}

func TestTokensExpireOnOpenConnectionsUnlessRefreshed(t *testing.T) {
	t.Parallel()
	n := runWithSecret(t, shops, "--heartbeat", "1s")
	wide := n.token("--subscribe * --publish *")
	n.peek("POST", "/v1/topics/$P.in", event(time.Now(), `"shop":"a","price":5`), wide)
	expiring, refreshed, short := n.dial(), n.dial(), n.token("--subscribe * --fields orders --ttl 8s")
	for _, k := range []talk{expiring, refreshed} {
		k.say(`{"v":1,"type":"auth","id":1,"token":"`+short+`"}`, `"type":"ack"`)
		k.say(`{"v":1,"type":"subscribe","channel":"$P"}`, `{"shop":"a","orders":1}`)
	}
	refreshed.say(`{"v":1,"type":"auth","token":"`+wide+`"}`, `"type":"snapshot"`, `"revenue":5`)
	following := client.New(n.Address)
	following.Token = func(context.Context) (string, error) { return briefToken(8 * time.Second), nil }
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	ended := make(chan string, 3)
	go func() { ended <- fmt.Sprint(following.Follow(ctx, n.name, func(v *client.View) { must(t, v.Err) })) }()
	for _, path := range []string{"/v1/sse?channel=$P", "/v1/topics/$P.in?follow=true"} {
		n.Token = func(context.Context) (string, error) { return short, nil }
		body, err := n.Do(t.Context(), http.MethodGet, n.expand(path), nil)
		must(t, err)
		go func() { text, err := io.ReadAll(body); ended <- fmt.Sprint(string(text), err, body.Close()) }()
	}
	go func() { // it answers the heartbeats
		for _, err := refreshed.ReceiveRaw(); err == nil; _, err = refreshed.ReceiveRaw() {
			continue
		}
		ended <- "the refreshed connection closed"
	}()
	expiring.say("", `"code":"token_expired"`, "4001")
	must(t, contains(<-ended+<-ended+<-ended, `"code":"token_expired"`, "unexpected EOF", "deadline exceeded"))
	must(t, contains(n.peek("GET", "/metrics", "", n.token("--admin")), "troupe_actor_restarts_total 0"))
	if len(ended) > 0 {
		t.Fatal(<-ended)
	}
	output, _ := n.cli("tail $P --token " + briefToken(4*time.Second))
	must(t, contains(output, "troupe: ", "expired"))
}

func TestTokensFromAKeySet(t *testing.T) {
	t.Parallel()
	public, private, _ := ed25519.GenerateKey(nil)
	keys := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"OKP","crv":"Ed25519","kid":"1","x":%q}]}`, base64.RawURLEncoding.EncodeToString(public))
	}))
	defer keys.Close()
	n := runNode(t, shops, "--jwks", keys.URL, "--token-audience", "troupe")
	sign := func(method jwt.SigningMethod, key any, audience string) string {
		token := jwt.NewWithClaims(method, jwt.MapClaims{"aud": audience, "exp": time.Now().Unix() + 600, "grants": access.Anyone.Grants})
		token.Header["kid"] = "1"
		signed, err := token.SignedString(key)
		must(t, err)
		return signed
	}
	for token, status := range map[string]string{
		sign(jwt.SigningMethodEdDSA, private, "troupe"): "200", sign(jwt.SigningMethodEdDSA, private, "mail"): "401",
		sign(jwt.SigningMethodHS256, []byte(public), "troupe"): "401",
	} {
		must(t, contains(n.request("GET", "/v1/views", "", "Authorization", "Bearer "+token)[:3], status))
	}
}

func TestANewConnectionReplacesTheOldOneOnAnyNode(t *testing.T) {
	t.Parallel()
	c := newTroupe(t, "")
	a, b := c.member("a"), c.member("b")
	for _, n := range []*node{a, b} {
		n.Env = []string{testSecret}
		n.run()
	}
	waitUntil(t, func() error { return contains(a.peek("GET", "/admin/cluster", "", a.token("--admin")), `"name":"b"`) })
	connect := func(n *node, user string) talk {
		k := n.dial()
		k.say(`{"v":1,"type":"auth","id":1,"client_id":"wall","token":"`+n.token("--subscribe * --sub "+user)+`"}`, `"type":"ack"`)
		return k
	}
	first, stranger, second := connect(a, "user-1"), connect(a, "user-2"), connect(b, "user-1")
	first.say("", `"code":"replaced"`, "4002")
	third := connect(b, "user-1")
	second.say("", "4002")
	for _, k := range []talk{stranger, third} {
		k.say(`{"v":1,"type":"ping"}`, "pong")
	}
}
