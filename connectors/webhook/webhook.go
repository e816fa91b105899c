// Package webhook is the connectors.Sink that posts a rule's alarms to a URL.
//
// Invariants:
//   - An alarm has the same Webhook-Id each time that it is posted, so that the receiver can drop duplicates.
//   - No error contains the URL, which is often a secret.
package webhook

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"troupe/connectors"
	"troupe/engine/alarm"
	"troupe/storage/log"
)

// An alarm that cannot be delivered for this long expires, so that it does not block later ones.
const expiryTime = 24 * time.Hour

var client = &http.Client{
	Timeout:       10 * time.Second,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// Sink is where one rule's alarms are posted.
type Sink struct {
	Rule, URL string
	// Key signs the requests.
	Key []byte
	// Topic has the alarms of all rules.
	Topic log.Topic
}

// Describe implements connectors.Sink.
func (s Sink) Describe() connectors.SinkInfo {
	return connectors.SinkInfo{
		Kind:     "webhook",
		Name:     s.Rule,
		Topic:    s.Topic,
		Lookback: time.Minute,
		Expiry:   &connectors.Expiry{After: expiryTime, LogUndelivered: logUndelivered},
	}
}

func logUndelivered(logger *slog.Logger, record log.Record, cause error) {
	var a alarm.Record
	_ = json.Unmarshal(record.Value, &a) // Write has decoded it
	logger.Error("an alarm was not delivered", "id", a.ID, "error", cause)
}

// Open implements connectors.Sink.
func (s Sink) Open() (connectors.SinkWriter, error) { return writer{s}, nil }

type writer struct{ Sink }

// GetDestination is empty, so that a new URL does not receive old alarms.
func (writer) GetDestination() string { return "" }

func (writer) Close() error { return nil }

func (w writer) Write(ctx context.Context, _ int32, records []log.Record) error {
	for _, record := range records {
		var a alarm.Record
		err := json.Unmarshal(record.Value, &a)
		if err != nil || a.Alarm != w.Rule {
			continue
		}
		err = w.post(ctx, a.ID+"-"+a.State, record.Value)
		if err != nil {
			return err
		}
	}
	return nil
}

func (w writer) post(ctx context.Context, id string, body []byte) error {
	// The transport may still read the body after Do has returned.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.URL, bytes.NewReader(bytes.Clone(body)))
	if err != nil {
		return errors.New("the address is not valid")
	}
	request.Header = w.newHeader(id, body)
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // a url.Error has the URL
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection is reused
	if response.StatusCode/100 == 2 {
		return nil
	}
	err = fmt.Errorf("the answer was %d", response.StatusCode)
	if response.StatusCode == http.StatusGone {
		return &connectors.PermanentError{Err: err}
	}
	return err
}

// newHeader signs body as the Standard Webhooks specification says, so that its libraries can verify it.
func (w writer) newHeader(id string, body []byte) http.Header {
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	mac := hmac.New(sha256.New, w.Key)
	_, _ = fmt.Fprintf(mac, "%s.%s.%s", id, timestamp, body) // a hash never fails
	return http.Header{
		"Content-Type":      {"application/json"},
		"Webhook-Id":        {id},
		"Webhook-Timestamp": {timestamp},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))},
	}
}
