package gateway

import (
	"net/http"
	"strings"
	"time"

	"troupe/actors/ocr"
	"troupe/engine/alarm"
)

// about tells a console what the node has.
func (g *Gateway) about(w http.ResponseWriter, _ *http.Request) error {
	detectors, profiles := []string{}, []ocr.Profile{}
	if g.Streams != nil {
		for _, d := range g.Streams.Detectors {
			detectors = append(detectors, d.Name)
		}
	}
	if g.OCR != nil {
		profiles = g.OCR.Profiles
	}
	_, alarms := g.Topology().Views[alarm.Topic]
	return reply(w, map[string]any{
		"node": g.Tree.Node(), "version": g.Version, "detectors": detectors, "profiles": profiles, "devices": g.Devices != nil, "alarms": alarms, "map_tiles": g.MapTiles,
	})
}

// NodeStats is a node's metrics, each summed over its labels but `outcome`.
type NodeStats struct {
	Node string `json:"node"`
	// At is in epoch ms.
	At      int64              `json:"at"`
	Metrics map[string]float64 `json:"metrics"`
	// Delays has, for each bound in seconds, how many of the clients' reports were within it.
	Delays [][2]float64 `json:"delays"`
}

func (g *Gateway) stats(struct{}) (NodeStats, error) {
	families, err := g.registry.Gather()
	stats := NodeStats{Node: g.Tree.Node(), At: time.Now().UnixMilli(), Metrics: map[string]float64{}}
	for _, family := range families {
		for _, m := range family.Metric {
			name := strings.TrimPrefix(family.GetName(), "troupe_")
			for _, label := range m.Label {
				if label.GetName() == "outcome" {
					name += ":" + label.GetValue()
				}
			}
			for _, b := range m.GetHistogram().GetBucket() {
				stats.Delays = append(stats.Delays, [2]float64{b.GetUpperBound(), float64(b.GetCumulativeCount())})
			}
			if !strings.HasPrefix(name, "go_") || name == "go_goroutines" {
				stats.Metrics[name] += m.GetCounter().GetValue() + m.GetGauge().GetValue()
			}
		}
	}
	return stats, err
}

func (g *Gateway) allStats(w http.ResponseWriter, r *http.Request) error {
	nodes, silent := askStats.AskAll(r.Context(), g, struct{}{})
	return reply(w, struct {
		Nodes []NodeStats `json:"nodes"`
		unanswered
	}{nodes, silent})
}
