package gateway

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"troupe/actors/connection"
	"troupe/actors/tree"
	"troupe/codecs/wire"
	"troupe/engine/access"
)

// clients is what a node knows of its clients as a whole.
type clients struct {
	mu     sync.Mutex
	claims map[string]holder

	delay      prometheus.Histogram
	reconnects prometheus.Counter
}

// claim is a connection's taking a client id. Of two, the later wins.
type claim struct {
	ID         string
	At         int64 // epoch ns
	Connection string
}

type holder struct {
	claim
	ref *tree.Ref
}

func newClients() *clients {
	return &clients{
		claims: map[string]holder{},
		delay: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "troupe_client_delay_seconds", Help: "From a message's sending to its use, as clients report it.", Buckets: prometheus.ExponentialBuckets(0.005, 2, 12),
		}),
		reconnects: prometheus.NewCounter(prometheus.CounterOpts{Name: "troupe_client_reconnects_total", Help: "Reconnects, as clients report them."}),
	}
}

// Claim implements connection.Host. An id belongs to its tenant and subject, so nobody can close another's connection.
func (g *Gateway) Claim(id *access.Identity, clientID string, ref *tree.Ref) (release func()) {
	c := claim{fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q%q%q", id.Tenant, id.Subject, clientID))), time.Now().UnixNano(), ref.Path()}
	g.clients.take(holder{c, ref})
	if g.Cluster != nil {
		go askReplace.AskAll(g.Stopping, g, c)
	}
	return func() {
		g.clients.mu.Lock()
		defer g.clients.mu.Unlock()
		if g.clients.claims[c.ID].ref == ref {
			delete(g.clients.claims, c.ID)
		}
	}
}

// take closes the connection that a claim replaces. The claim has a ref only if it is of this node.
func (c *clients) take(claimant holder) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old, held := c.claims[claimant.ID]; held && old.Connection != claimant.Connection && (claimant.ref != nil || old.At <= claimant.At) {
		old.ref.Send(connection.End{APIError: wire.Errorf(wire.Replaced, "a newer connection has this client id")})
	}
	if claimant.ref != nil {
		c.claims[claimant.ID] = claimant
	}
}

// Report implements connection.Host.
func (g *Gateway) Report(r wire.Request) {
	const mostDelayMS, mostReconnects = 3_600_000, 1000 // so that one client cannot swamp the figures
	if r.DelayMS >= 0 {
		g.clients.delay.Observe(float64(min(r.DelayMS, mostDelayMS)) / 1000)
	}
	g.clients.reconnects.Add(float64(min(max(r.Reconnects, 0), mostReconnects)))
}

func (g *Gateway) postReport(w http.ResponseWriter, r *http.Request, _ *access.Identity) error {
	body, _ := io.ReadAll(io.LimitReader(newBodyReader(w, r), 1<<10)) // a part does not parse
	report, err := wire.ParseRequest(body)
	if err != nil {
		return err
	}
	g.Report(report)
	return reply(w, status{"ok"})
}
