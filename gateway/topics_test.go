package gateway

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"troupe/codecs/event"
	"troupe/codecs/stored"
	"troupe/engine/access"
	"troupe/storage/log"
)

var northOnly = []json.RawMessage{[]byte(`"north"`)}

func TestPublishStoresEachFormatBeforeItAnswers(t *testing.T) {
	h := newHarness(t)
	var compressed bytes.Buffer
	compressor := gzip.NewWriter(&compressed)
	_, err := compressor.Write([]byte(`{"n":1}`))
	h.Must(err)
	h.Must(compressor.Close())
	for topic, test := range map[string]struct {
		body     string
		headers  []string
		expected []string
	}{
		"object": {`{"n":1}`, nil, []string{`{"n":1}`}},
		"array":  {`[{"n":1},{"n":2}]`, nil, []string{`{"n":1}`, `{"n":2}`}},
		"lines":  {"{\"n\":1}\n{\"n\":2}\n", nil, []string{`{"n":1}`, `{"n":2}`}},
		"csv":    {"name,city\nAda,Paris\n", nil, []string{`{"name":"Ada","city":"Paris"}`}},
		"gzip":   {compressed.String(), []string{"Content-Encoding", "gzip"}, []string{`{"n":1}`}},
		"binary": {"valid", []string{"Content-Type", "application/x-protobuf"}, []string{`{"decoded":true}`}},
	} {
		answer := h.send(h.admin, "POST /v1/topics/"+topic, test.body, test.headers...)
		h.Expect(answer, fmt.Sprintf(`200 {"accepted":%d}`, len(test.expected)))
		h.Expect(h.ListValues(topic), test.expected)
	}
	h.Expect(strings.Contains(h.send(h.admin, "GET /metrics", "").body, "events_accepted_total 8\n"), true)
}

func TestPublishPartitionsByKeyAndRecordsTheSender(t *testing.T) {
	h := newHarness(t)
	var body strings.Builder
	for i := range 20 {
		fmt.Fprintf(&body, "{\"region\":\"r%d\"}\n", i)
	}
	h.Expect(h.send(h.admin, "POST /v1/topics/orders", body.String()), `200 {"accepted":20}`)
	records := h.ListRecords("orders")
	h.Expect(len(records), 20)
	for _, record := range records {
		h.Expect(record.Value, `{"region":"`+record.Key+`"}`)
		h.Expect(record.Partition, new(log.Partitioner).Of([]byte(record.Key), 3))
		h.Expect(stored.SenderName(record.Sender), "acme/alice")
	}
}

func TestARefusedRequestStoresNothing(t *testing.T) {
	h := newHarness(t)
	const valid = `{"region":"north"}` + "\n"
	north := h.newToken(access.Grant{Action: access.Publish, Name: "orders", Keys: northOnly})
	reader := h.newToken(access.Grant{Action: access.Subscribe, Name: "*"})
	oversized := `{"text":"` + strings.Repeat("x", event.MaxSize) + `"}`
	for name, test := range map[string]struct{ token, topic, body, contentType, expected string }{
		"malformed event":       {h.admin, "orders", valid + `{"region":`, "", "400 bad_request"},
		"oversized event":       {h.admin, "orders", valid + oversized, "", "413 too_large"},
		"form":                  {h.admin, "orders", valid, "multipart/form-data", "400 bad_request"},
		"unconfigured protobuf": {h.admin, "orders", "valid", "application/x-protobuf", "400 bad_request"},
		"malformed protobuf":    {h.admin, "binary", "invalid", "application/x-protobuf", "400 bad_request"},
		"internal topic":        {h.admin, AuditTopic.Name, valid, "", "400 bad_request"},
		"result topic":          {h.admin, "sales.windows", valid, "", "400 bad_request"},
		"another action":        {reader, "orders", valid, "", "403 forbidden"},
		"another topic":         {north, "other", valid, "", "403 forbidden"},
		"another key":           {north, "orders", valid + `{"region":"south"}`, "", "403 forbidden"},
		"no key":                {north, "orders", valid + `{"n":1}`, "", "403 forbidden"},
	} {
		answer := h.send(test.token, "POST /v1/topics/"+test.topic, test.body, "Content-Type", test.contentType)
		if answer.String() != test.expected {
			t.Errorf("%s: got %v, expected %s", name, answer, test.expected)
		}
	}
	h.Expect(h.ListValues("orders"), "[]")
	h.Expect(h.ListValues(AuditTopic.Name), "[]")
	h.Expect(h.send(north, "POST /v1/topics/orders", valid), `200 {"accepted":1}`)
}

func TestPublishOverTheQuotaIsRefusedWithRetryAfter(t *testing.T) {
	h := newHarness(t)
	const quota = `{"publish":{"tenants":{"acme":{"per_second":0.001,"burst":2}}}}`
	h.Expect(h.send(h.admin, "PUT /admin/limits", quota).status, 200)
	h.Expect(h.send(h.admin, "POST /v1/topics/orders", `[{"n":1},{"n":`), "400 bad_request") // which uses no quota
	h.Expect(h.send(h.admin, "POST /v1/topics/orders", `[{"n":1},{"n":2}]`), `200 {"accepted":2}`)
	refused := h.send(h.admin, "POST /v1/topics/orders", `{"n":3}`)
	h.Expect(refused.status, 429)
	h.Expect(refused.header.Get("Retry-After") != "", true)
	h.Expect(len(h.ListValues("orders")), 2)
}

type fullDiskLog struct{ log.Log }

func (fullDiskLog) Append(context.Context, ...log.Write) error { return log.ErrDiskFull }

func TestPublishIsNotAcknowledgedIfTheAppendFails(t *testing.T) {
	h := newHarness(t)
	config := h.gateway.Config
	config.Log = fullDiskLog{h.Log}
	full, err := New(config)
	h.Must(err)
	h.server.Config.Handler = full // no request has been sent yet
	answer := h.send(h.admin, "POST /v1/topics/orders", `{"n":1}`)
	h.Expect(answer, "507 disk_full")
	h.Expect(answer.header.Get("Retry-After"), 1)
	h.Expect(full.publisher.GetAcceptedCount(), 0)
}

func TestAReadHasOnlyTheGrantedKeysAndFields(t *testing.T) {
	h := newHarness(t)
	const north, south = `{"region":"north","n":1,"card":"1234"}`, `{"region":"south","n":2}`
	h.Append("orders", north, south)
	limited := h.newToken(access.Grant{Action: access.Subscribe, Name: "topic:orders", Keys: northOnly, Fields: []string{"region", "n"}})
	h.Expect(h.send(h.admin, "GET /v1/topics/orders", ""), "200 "+north+"\n"+south)
	h.Expect(h.send(h.admin, "GET /v1/topics/orders?key=south", ""), "200 "+south)
	h.Expect(h.send(limited, "GET /v1/topics/orders", ""), `200 {"region":"north","n":1}`)
	h.Expect(h.send(limited, "GET /v1/topics/orders?key=south", ""), "200 ") // key narrows a grant, and never widens it
	h.Expect(h.send(limited, "GET /v1/topics/missing", ""), "403 forbidden") // and not whether it exists
	h.Expect(h.send(h.admin, "GET /v1/topics/missing", ""), "404 not_found")
	h.Expect(h.send(h.admin, "GET /v1/topics/"+AuditTopic.Name, ""), "400 bad_request")
	h.Expect(h.send(h.admin, "GET /v1/topics/orders?folow=true", ""), "400 bad_request")
}

func TestFollowSendsTheHistoryAndThenNewRecords(t *testing.T) {
	h := newHarness(t)
	h.Append("orders", `{"n":1}`)
	all := h.open(h.admin, "GET /v1/topics/orders?follow=true", "")
	defer all.Body.Close()
	fromEnd := h.open(h.admin, "GET /v1/topics/orders?follow=true&from=end", "")
	defer fromEnd.Body.Close()
	h.Append("orders", `{"n":2}`)
	for lines, expectedLines := range map[*bufio.Scanner][]string{
		bufio.NewScanner(all.Body):     {`{"n":1}`, `{"n":2}`},
		bufio.NewScanner(fromEnd.Body): {`{"n":2}`},
	} {
		for _, expected := range expectedLines {
			lines.Scan()
			h.Must(lines.Err())
			h.Expect(lines.Text(), expected)
		}
	}
}
