package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/golang-jwt/jwt/v5"

	"troupe/engine/access"
	"troupe/gateway"
)

func TestStalledWebSocketsShareTheMemoryBudgetAndTimeOut(t *testing.T) {
	t.Parallel()
	const socketCount, sentBytes, budget = 24, 15 << 20, 256 << 20
	n := runNode(t, "")
	idle, payload := n.dial(), make([]byte, sentBytes)
	idle.say(`{"v":1,"type":"ping"}`, "pong")
	var bufferedCount, timedOutCount, refusedCount atomic.Int64
	var sockets []talk
	for range socketCount { // all first: one that began 5 s after the others would get the memory that their timeouts free
		sockets = append(sockets, n.dial())
	}
	start := time.Now()
	for _, socket := range sockets {
		must(t, ws.WriteHeader(socket, ws.Header{Fin: true, OpCode: ws.OpBinary, Masked: true, Length: sentBytes + 1}))
		go func() {
			_, err := socket.Write(payload)
			if err == nil && time.Since(start) < 10*time.Second { // after that, the node drains those that it refuses
				bufferedCount.Add(1)
			}
		}()
		go func() {
			for frame, err := readFrame(socket); err == nil; frame, err = readFrame(socket) {
				if strings.Contains(string(frame.Payload), "within a message") {
					timedOutCount.Add(1)
				} else if strings.Contains(string(frame.Payload), "busy with other large") {
					refusedCount.Add(1)
				}
			}
		}()
	}
	time.Sleep(5 * time.Second)
	must(t, contains(n.send(`{"small":true}`), "200 "))
	waitUntil(t, func() error {
		if bufferedCount.Load() > budget/sentBytes {
			t.Fatalf("%d of %d messages were buffered at once", bufferedCount.Load(), socketCount)
		}
		if timedOutCount.Load() == 0 || refusedCount.Load() == 0 {
			return fmt.Errorf("%d messages timed out and %d were refused", timedOutCount.Load(), refusedCount.Load())
		}
		return nil
	})
	for _, socket := range sockets {
		_ = socket.Close()
	}
	// The budget is free again, and a connection that was idle between messages is still open.
	idle.say(`{"v":1,"type":"publish","topic":"t","payload":[{"a":"`+strings.Repeat("x", 100_000)+`"}]}`, `"accepted":1`)
}

func TestNotBeforeHasALeewayAndExpiryHasNone(t *testing.T) {
	t.Parallel()
	n := runWithSecret(t, "")
	for _, c := range []struct {
		notBefore, expires time.Duration
		expected           string
	}{
		{30 * time.Second, time.Hour, "200 "},
		{10 * time.Minute, time.Hour, "not valid yet"},
		{-time.Hour, -2 * time.Second, "token_expired"},
	} {
		claims := gateway.Claims{Grants: access.Anyone.Grants}
		claims.NotBefore = jwt.NewNumericDate(time.Now().Add(c.notBefore))
		claims.ExpiresAt = jwt.NewNumericDate(time.Now().Add(c.expires))
		token, err := claims.Sign(strings.TrimPrefix(testSecret, "TROUPE_SECRET="))
		must(t, err)
		must(t, contains(n.request("GET", "/v1/views", "", "Authorization", "Bearer "+token), c.expected))
	}
}
