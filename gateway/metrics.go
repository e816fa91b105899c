package gateway

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"troupe/actors/device"
	"troupe/actors/pipeline"
	"troupe/actors/stream"
	"troupe/actors/tree"
)

// metrics reads the counters that exist anyway when it is scraped, so the data path does nothing for it.
func (g *Gateway) metrics() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector{g}, g.clients.delay, g.clients.reconnects)
	return registry
}

type collector struct{ *Gateway }

func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	actors, restarts := c.Tree.Totals()
	connections, _ := c.Tree.Describe(tree.Query{Path: c.Connections.Path()})
	s := samples{out: out}
	s.add(prometheus.GaugeValue, "actors", "Actors on this node.", float64(actors))
	s.add(prometheus.CounterValue, "actor_restarts_total", "Restarts of actors on this node.", float64(restarts))
	s.add(prometheus.GaugeValue, "connections", "Open client connections.", float64(connections.ChildCount))
	s.add(prometheus.CounterValue, "events_accepted_total", "Events that this node stored and acknowledged.", float64(c.publisher.GetAcceptedCount()))
	alive, _ := c.members()
	s.add(prometheus.GaugeValue, "cluster_members", "Nodes that this one sees, itself included.", float64(len(alive)))
	load, _ := c.load(struct{}{})
	if s.addLoad(load); c.Devices != nil {
		s.addDevices(c.Devices)
	}
	s.add(prometheus.GaugeValue, "failed_duties", "Sources, sinks and feeds that are down on this node.", float64(c.failedDuties()))
	if c.Streams != nil {
		s.addVideo(c.Streams)
	}
	for _, p := range c.Topology().Pipelines {
		local := p.Local()
		failed := slices.DeleteFunc(slices.Clone(local), func(o pipeline.Owned) bool { return o.Failure == "" })
		s := s.with("pipeline", p.Plan.Name)
		s.add(prometheus.GaugeValue, "pipeline_shards", "Source and window shards on this node.", float64(len(local)))
		s.add(prometheus.GaugeValue, "pipeline_failed_shards", "Those of them that are down.", float64(len(failed)))
		s.addCounters(p.Counters)
		s.addPipeline(p.Summarize(local))
	}
}

type samples struct {
	out           chan<- prometheus.Metric
	names, values []string
}

func (s samples) with(name, value string) samples {
	return samples{s.out, append([]string{name}, s.names...), append([]string{value}, s.values...)}
}

func (s samples) describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc("troupe_"+name, help, s.names, nil)
}

func (s samples) add(kind prometheus.ValueType, name, help string, value float64) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), kind, value, s.values...)
}

func (s samples) addCounters(counters *pipeline.Counters) {
	records, rowCount := counters.Snapshot()
	for outcome, count := range records {
		s.with("outcome", outcome).add(prometheus.CounterValue, "pipeline_records_total", "Records committed on this node.", float64(count))
	}
	s.add(prometheus.CounterValue, "pipeline_rows_total", "Result rows committed on this node.", float64(rowCount))
}

func (s samples) addPipeline(p *pipeline.Summary) {
	s.add(prometheus.GaugeValue, "pipeline_lag_records", "Input offsets that are not yet committed.", float64(p.Lag))
	s.add(prometheus.GaugeValue, "pipeline_state_bytes", "State in memory.", float64(p.State.Bytes))
	s.add(prometheus.GaugeValue, "pipeline_state_disk_bytes", "State on local disks.", float64(p.State.DiskBytes))
	s.add(prometheus.GaugeValue, "pipeline_spilled_buckets", "Buckets that are on disk only.", float64(p.State.Spilled))
	if p.Watermark != nil {
		s.add(prometheus.GaugeValue, "pipeline_watermark_seconds", "The watermark, in epoch time.", float64(p.Watermark.UnixMilli())/1000)
	}
}

func (s samples) addVideo(hub *stream.Hub) {
	s.add(prometheus.GaugeValue, "video_streams", "Streams on this node.", float64(hub.Count()))
	s.add(prometheus.CounterValue, "video_refused_frames_total", "Frames refused on arrival.", float64(hub.Refused.Load()))
	s.add(prometheus.CounterValue, "video_unstored_events_total", "Detections that the log did not take.", float64(hub.Unstored.Load()))
	for _, d := range hub.Detectors {
		s := s.with("detector", d.Name)
		s.add(prometheus.GaugeValue, "video_credits", "Frames that this node may have in flight.", float64(d.Credits()))
		for outcome, n := range map[string]int64{"analysed": d.Analysed.Load(), "reused": d.Reused.Load(), "skipped": d.Skipped.Load(), "failed": d.Failed.Load()} {
			s.with("outcome", outcome).add(prometheus.CounterValue, "video_frames_total", "Frames of this node's streams.", float64(n))
		}
	}
}

func (c collector) failedDuties() (failed int) {
	for _, d := range c.Topology().Tasks {
		if d, ok := d.(interface{ Failing() bool }); ok && d.Failing() {
			failed++
		}
	}
	return failed
}

func (s samples) addDevices(hub *device.Hub) {
	sessions, dropped := hub.Counts()
	s.add(prometheus.GaugeValue, "device_sessions", "Devices that are logged in on this node.", float64(sessions))
	for outcome, n := range map[string]int64{"stored": hub.Stored.Load(), "repeated": hub.Repeated.Load()} {
		s.with("outcome", outcome).add(prometheus.CounterValue, "device_reports_total", "Reports that this node acknowledged.", float64(n))
	}
	for kind, n := range dropped {
		s.with("protocol", kind.Protocol).with("reason", kind.Reason).add(prometheus.CounterValue, "device_dropped_total", "Frames and connections that were of no use.", float64(n))
	}
}

// addState gives each of some states a series, which is 1 for the one that holds.
func (s samples) addState(name, help, now string, states ...string) {
	for _, state := range states {
		s.with("state", state).add(prometheus.GaugeValue, name, help, map[bool]float64{true: 1}[state == now])
	}
}

func (s samples) addLoad(load Load) {
	s.addState("pressure", "How short of CPU the node is.", load.Pressure, "easy", "strained", "critical", "unknown")
	for kind, counts := range load.Work {
		s := s.with("work", kind)
		s.add(prometheus.CounterValue, "admitted_total", "The cost of what was admitted.", counts.Admitted)
		s.add(prometheus.GaugeValue, "admission_actual_rate", "The cost admitted in the last second or so.", counts.ActualRate)
		if counts.AllowedRate != nil {
			s.add(prometheus.GaugeValue, "admission_allowed_rate", "The node's limit, or for OCR with none, its measured capacity.", *counts.AllowedRate)
		}
		if counts.Tokens != nil {
			s.add(prometheus.GaugeValue, "admission_tokens", "What is left in the node's bucket.", *counts.Tokens)
		}
		for reason, n := range counts.Refused {
			s.with("reason", reason).add(prometheus.CounterValue, "refusals_total", "Requests that were not admitted.", float64(n))
		}
	}
	for profile, state := range load.OCR {
		s := s.with("profile", profile)
		s.addState("ocr_mode", "How far OCR is degraded.", state.Mode, "normal", "cheap", "priority_only")
		s.addState("ocr_breaker", "The circuit breaker.", state.Breaker, "closed", "open", "half_open")
		s.add(prometheus.GaugeValue, "ocr_waiting", "Requests in the profile's queue, which local profiles share.", float64(state.Waiting))
	}
}
