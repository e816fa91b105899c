package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"troupe/codecs/stored"
	"troupe/codecs/wire"
	"troupe/engine/access"
	"troupe/storage/log"
)

// AuditTopic is internal, so that no client can write to it.
var AuditTopic = log.Topic{Name: log.InternalPrefix + "audit", Partitions: 1, Retention: 400 * 24 * time.Hour}

// action is a record of the audit topic.
type action struct {
	Version int       `json:"v"`
	Time    time.Time `json:"time"`
	Who     string    `json:"who"`
	Address string    `json:"address,omitempty"`
	Node    string    `json:"node"`
	Action  string    `json:"action"`
	// Detail is the start of the body, unless that may have a secret.
	Detail string `json:"detail,omitempty"`
	// Outcome is "ok" or an error's code.
	Outcome string `json:"outcome"`
}

// audited records an admin's action.
func (g *Gateway) audited(id *access.Identity, handle route) route {
	return func(w http.ResponseWriter, r *http.Request) error {
		var start head
		if !strings.HasPrefix(r.URL.Path, "/admin/devices") { // codes, and passwords in commands
			r.Body = struct {
				io.Reader
				io.Closer
			}{io.TeeReader(r.Body, &start), r.Body}
		}
		err := error(wire.Errorf(wire.Interrupted, "the answer was cut off"))
		defer func() {
			g.Audit(id.Name(), g.addressOf(r).String(), fmt.Sprintf("%s %.1000s", r.Method, r.URL.RequestURI()), string(start), err)
		}()
		err = handle(w, r)
		return err
	}
}

// Audit stores an action that has been taken. If the log is away, it goes to the node's own log instead.
func (g *Gateway) Audit(who, address, what, detail string, outcome error) {
	a := action{stored.Version, time.Now().UTC(), who, address, g.Tree.Node(), what, detail, "ok"}
	if outcome != nil {
		a.Outcome = wire.AsAPIError(outcome).Code
	}
	record, _ := json.Marshal(a) // text and a time always encode
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if err := g.Log.Append(ctx, log.Write{Topic: AuditTopic.Name, Entries: []stored.Entry{{Value: record}}}); err != nil {
		g.Logger.Warn("an admin action is not in the audit topic", "action", string(record), "error", err)
	}
}

// head keeps the first bytes that are written to it.
type head []byte

func (h *head) Write(data []byte) (int, error) {
	*h = append(*h, data[:min(len(data), 1000-len(*h))]...)
	return len(data), nil
}

func (g *Gateway) getAudit(w http.ResponseWriter, r *http.Request) error {
	limit, err := number(r.URL.Query(), "limit", 100, 1)
	if err != nil {
		return err
	}
	return g.replyNewest(w, r, AuditTopic.Name, limit)
}

// replyNewest answers with a topic's last records, the newest first.
func (g *Gateway) replyNewest(w http.ResponseWriter, r *http.Request, topic string, limit int) error {
	starts, ends, err := log.Bounds(r.Context(), g.Log, topic)
	if err != nil {
		return err
	}
	for p := range starts {
		starts[p] = max(starts[p], ends[p]-2*int64(limit)) // a transaction's end takes an offset too
	}
	var records []log.Record
	err = log.ScanRanges(r.Context(), g.Log, topic, starts, ends, func(_ int32, r *log.Record) error {
		records = append(records, log.Record{Entry: stored.Entry{Value: wire.AppendRecord(nil, r.Value)}, Arrival: r.Arrival})
		return nil
	})
	if err != nil {
		return err
	}
	slices.SortStableFunc(records, func(a, b log.Record) int { return cmp.Compare(a.Arrival, b.Arrival) })
	values := []json.RawMessage{}
	for _, record := range slices.Backward(records[max(len(records)-limit, 0):]) {
		values = append(values, record.Value)
	}
	return reply(w, map[string]any{"records": values})
}
