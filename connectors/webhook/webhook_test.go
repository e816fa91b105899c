package webhook

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"troupe/codecs/stored"
	"troupe/connectors"
	"troupe/connectors/connectortest"
	"troupe/internal/testutil"
	"troupe/storage/log"
)

const signingKey = "signing-key"

func newAlarm(rule string, id int) stored.Entry {
	return stored.Entry{Value: fmt.Appendf(nil, `{"id":"a%d","alarm":%q,"key":%[1]d,"state":"raised"}`, id, rule)}
}

// receiver does what the docs ask of one: it verifies the signature, and drops duplicates by Webhook-Id.
type receiver struct {
	t       *testing.T
	address string
	server  *http.Server
	// gate is locked for writing while requests must hang.
	gate sync.RWMutex
	mu   sync.Mutex
	keys map[string]int // by Webhook-Id
}

func (r *receiver) start() {
	listener, err := net.Listen("tcp", r.address)
	if err != nil {
		r.t.Fatal(err)
	}
	server := &http.Server{Handler: r}
	r.server = server
	go func() { _ = server.Serve(listener) }() // it returns ErrServerClosed
}

func (r *receiver) stop() { _ = r.server.Close() }

func (r *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	r.gate.RLock()
	defer r.gate.RUnlock()
	body, err := io.ReadAll(request.Body)
	id := request.Header.Get("Webhook-Id")
	mac := hmac.New(sha256.New, []byte(signingKey))
	mac.Write([]byte(id + "." + request.Header.Get("Webhook-Timestamp") + "." + string(body)))
	var alarm struct{ Key int }
	err = errors.Join(err, json.Unmarshal(body, &alarm))
	if err != nil || request.Header.Get("Webhook-Signature") != "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keys[id] = alarm.Key
}

func TestConformance(t *testing.T) {
	connectortest.RunSink(t, func(t *testing.T) connectortest.SinkFixture {
		r := &receiver{t: t, address: testutil.FreeAddress(), keys: map[string]int{}}
		r.start()
		t.Cleanup(r.stop)
		return connectortest.SinkFixture{
			Sink:     Sink{Rule: "speeding", URL: "http://" + r.address + "/secret-path", Key: []byte(signingKey)},
			Server:   connectortest.Server{Stop: r.stop, Start: r.start, Secret: "secret-path"},
			NewEntry: func(id int) stored.Entry { return newAlarm("speeding", id) },
			ListIDs: func() []int {
				r.mu.Lock()
				defer r.mu.Unlock()
				return slices.Collect(maps.Values(r.keys))
			},
			Block: func() func() {
				r.gate.Lock()
				return r.gate.Unlock
			},
		}
	})
}

func TestWritePostsOnlyItsRulesAlarmsAndClassifiesTheStatus(t *testing.T) {
	records := []log.Record{
		{Entry: newAlarm("other", 1)},
		{Entry: stored.Entry{Value: []byte("not JSON")}},
		{Entry: newAlarm("speeding", 2)},
	}
	for _, test := range []struct {
		status             int
		fails, isPermanent bool
	}{
		{status: http.StatusNoContent},
		{status: http.StatusTemporaryRedirect, fails: true},
		{status: http.StatusNotFound, fails: true},
		{status: http.StatusServiceUnavailable, fails: true},
		{status: http.StatusGone, fails: true, isPermanent: true},
	} {
		var ids []string
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ids = append(ids, r.Header.Get("Webhook-Id"))
			w.Header().Set("Location", "/redirected")
			w.WriteHeader(test.status)
		}))
		err := writer{Sink{Rule: "speeding", URL: server.URL}}.Write(t.Context(), 0, records)
		server.Close()
		_, isPermanent := errors.AsType[*connectors.PermanentError](err)
		if (err != nil) != test.fails || isPermanent != test.isPermanent || !slices.Equal(ids, []string{"a2-raised"}) {
			t.Errorf("%+v: got the error %#v and the requests %q", test, err, ids)
		}
	}
}
