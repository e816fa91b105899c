package config

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"troupe/codecs/settings"
	"troupe/codecs/tracker"
	"troupe/connectors/webhook"
	"troupe/engine/alarm"
	"troupe/engine/eventtime"
	"troupe/engine/geofence"
	"troupe/engine/operator/process"
	"troupe/engine/plan"
)

const defaultMargin = 20 // metres, which is more than a parked receiver wanders

// AlarmRule is a rule that is yet to be given its fences.
type AlarmRule struct {
	alarm.Rule
	FenceSet string
	Webhook  *webhook.Sink
}

// Compile returns the rule's stage. With replay, it goes by event time throughout.
func (a AlarmRule) Compile(fences *geofence.Set, replay bool) (*process.KeyedProcessFunction, error) {
	if a.FenceSet != "" {
		a.Fences = fences
	}
	return alarm.Compile(a.Rule, replay)
}

func (c *Config) parseAlarm(node settings.Node) {
	faults := node.Faults()
	checkName(node)
	common := []string{"from", "key", "time", "timezone", "dates", "epoch", "where", "webhook"}
	kinds := map[string][]string{
		"when": {"when", "clear_when", "for"}, "silent_for": {"silent_for"},
		"inside": {"inside", "for", "margin_m", "lat", "lon"}, "outside": {"outside", "for", "margin_m", "lat", "lon"},
	}
	node.Allow(slices.Concat(common, kinds["when"], []string{"inside", "outside", "margin_m", "lat", "lon", "silent_for"})...)
	given := slices.DeleteFunc(slices.Sorted(maps.Keys(kinds)), func(kind string) bool { return !node.Get(kind).Present() })
	if node.Faults() > faults {
		return
	} else if node.Require("from"); len(given) != 1 {
		node.Failf("a rule has exactly one of when, inside, outside and silent_for")
		return
	}
	for _, entry := range node.Entries() {
		if !slices.Contains(common, entry.Name()) && !slices.Contains(kinds[given[0]], entry.Name()) {
			entry.Failf("it has no meaning in a rule with %s", given[0])
		}
	}
	a := AlarmRule{Webhook: parseWebhook(node.Get("webhook"), node.Name()), Rule: alarm.Rule{
		Input: c.parseInput(node), When: node.Get("when").Text(), ClearWhen: node.Get("clear_when").Text(), For: node.Get("for").Duration(),
		SilentFor: positive(node.Get("silent_for")), Inside: given[0] == "inside", Margin: node.Get("margin_m").Number(defaultMargin, 0, 10_000),
		Lat: cmp.Or(node.Get("lat").Text(), "lat"), Lon: cmp.Or(node.Get("lon").Text(), "lon"),
	}}
	if c.completeInput(&a, node); a.Inside || given[0] == "outside" {
		if a.FenceSet = c.parseFences(node.Get(given[0])); !node.Get("for").Present() {
			a.For = time.Millisecond // two fixes in a row, since one may be a spike
		}
	}
	if max(a.For, a.SilentFor) > eventtime.MaxDuration {
		node.Failf("a duration is past the limit of %dd", eventtime.MaxDuration/eventtime.Day)
	} else if a.Input.From == alarm.Topic {
		node.Get("from").Failf("a rule cannot read alarms, since it would read its own")
	}
	if node.Faults() == faults {
		_, err := a.Compile(&geofence.Set{}, false)
		blame(node, err)
		c.Alarms = append(c.Alarms, a)
	}
}

// completeInput fills in the time and the key where the topic makes them plain.
func (c Config) completeInput(a *AlarmRule, node settings.Node) {
	in := &a.Input
	if upstream := c.FindWriter(in.From); upstream != nil {
		w := upstream.Window
		in.Time, a.Revisable = "window_end", w.Size+w.Gap+w.Lateness+upstream.Keep()
		if !node.Get("key").Present() {
			in.Key = upstream.Key
		} else if !slices.Equal(slices.Sorted(slices.Values(in.Key)), slices.Sorted(slices.Values(upstream.Key))) && a.SilentFor == 0 {
			node.Get("key").Failf("a rule on the results of %s has their key, %q", upstream.Name, upstream.Key)
		}
		return
	}
	if in.From == tracker.Topic && in.Key == nil {
		in.Key = []string{"device"}
	}
	if in.From == tracker.Topic || (in.From == c.Video.Events && c.Video.Detectors != nil) {
		in.Time = cmp.Or(in.Time, "time")
	} else if reader := find(c.Pipelines, func(p *plan.Plan) bool { return p.From == in.From }); reader != nil && in.Time == "" {
		in.Time, in.Zone, in.Dates, in.Epoch, in.Changes = reader.Time, reader.Zone, reader.Dates, reader.Epoch, reader.Changes
		if reader.Upserts() { // a row's own time stays as it is while the row changes
			in.Time = ""
		}
	}
	c.keyBy(in.From, in.Key)
}

// GetPartitioning says whether a rule must merge its partitions.
func (c Config) GetPartitioning(rule alarm.Rule) process.Partitioning {
	topic := c.GetTopic(rule.Input.From)
	switch {
	case rule.Revisable > 0 || rule.SilentFor > 0 || topic.Partitions == 1: // the first two need no order
		return process.Together
	case c.isPolled(topic.Name) || !slices.Contains(rule.Input.Key, topic.Key): // a table goes by its own key
		return process.Scattered
	case topic.Name == tracker.Topic && c.Devices.Protocols != nil: // the node writes it
		return process.Together
	}
	return process.MaybeScattered
}

// parseFences takes a GeoJSON file, or the name of a set that has none, and returns the set's name.
func (c Config) parseFences(node settings.Node) string {
	file := filepath.Base(node.Text())
	name := strings.TrimSuffix(file, filepath.Ext(file))
	if name == node.Text() {
		c.Fences[name] = slices.Clip(c.Fences[name]) // the set exists, even if it is empty
		return name
	}
	text, err := c.input.readFile(node.Path())
	var fences []*geofence.Fence
	if err == nil {
		fences, err = geofence.Parse(text)
	}
	same := func(a, b *geofence.Fence) bool { return bytes.Equal(a.Feature, b.Feature) }
	if err != nil {
		node.Failf("%s: %v", file, err)
	} else if c.Fences[name] != nil && !slices.EqualFunc(c.Fences[name], fences, same) {
		node.Failf("another file of fences is named %s too; rename one", name)
	}
	c.Fences[name] = fences
	return name
}

func parseWebhook(node settings.Node, rule string) *webhook.Sink {
	if !node.Present() {
		return nil
	}
	node.Allow("url", "secret")
	node.Require("url", "secret")
	secret := node.Get("secret").Text()
	w := &webhook.Sink{Rule: rule, URL: webAddress(node.Get("url")), Key: []byte(secret)}
	if encoded, ok := strings.CutPrefix(secret, "whsec_"); ok {
		var err error
		if w.Key, err = base64.StdEncoding.DecodeString(encoded); err != nil {
			node.Get("secret").Failf("what follows whsec_ must be base64")
		}
	}
	return w
}

// AlarmReplay returns a rule as it is tried on past records: with its file's fences, and in event time throughout.
func (c Config) AlarmReplay(name string) (*process.KeyedProcessFunction, error) {
	var names []string
	for _, a := range c.Alarms {
		if names = append(names, a.Input.Name); a.Input.Name != name {
			continue
		}
		set := &geofence.Set{}
		for _, f := range c.Fences[a.FenceSet] {
			set.Put(f.ID, f)
		}
		if a.Input.Time == "" {
			return nil, fmt.Errorf("the rule %s goes by arrival, which a file does not have: name the field with the time in its `time`", name)
		} else if a.FenceSet != "" && len(c.Fences[a.FenceSet]) == 0 {
			return nil, fmt.Errorf("the fences of %s are in no file: save GET /admin/fences/%s as one, and name that in the rule", name, a.FenceSet)
		}
		if a.Revisable == 0 { // a file may have one partition after another, or the newest record first
			a.Partitioning = process.Scattered
		}
		return a.Compile(set, true)
	}
	return nil, fmt.Errorf("there is no alarm named %q; %s", name, settings.Suggest(name, names))
}
