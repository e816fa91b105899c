package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"time"

	"troupe/codecs/event"
	"troupe/codecs/settings"
	"troupe/codecs/tracker"
	"troupe/connectors/poller"
	"troupe/engine/accumulator"
	"troupe/engine/alarm"
	"troupe/engine/definition"
	"troupe/engine/eventtime"
	"troupe/engine/fleet"
	"troupe/engine/plan"
)

// parsePipelines takes each after the one whose results it reads.
func (c *Config) parsePipelines(section settings.Node, functions []*accumulator.Function) {
	for waiting := section.Entries(); len(waiting) > 0; {
		next := slices.IndexFunc(waiting, func(node settings.Node) bool {
			from, _ := c.getEndpoints(node)
			return !slices.ContainsFunc(waiting, func(other settings.Node) bool {
				_, to := c.getEndpoints(other)
				return to == from
			})
		})
		if next < 0 {
			waiting[0].Get("from").Failf("a pipeline cannot read its own results, even through others")
			return
		}
		if plan := c.parsePipeline(waiting[next], functions); plan != nil {
			c.checkWiring(waiting[next], plan)
			c.keyByRowID(plan)
			c.Pipelines = append(c.Pipelines, plan)
		}
		waiting = slices.Delete(waiting, next, next+1)
	}
}

// getEndpoints returns a pipeline's input and result topics.
func (c Config) getEndpoints(node settings.Node) (from, to string) {
	replacement := c.input.definitions[node.Name()]
	if replacement != nil {
		return replacement.From, replacement.To
	}
	return node.Get("from").Text(), cmp.Or(node.Get("to").Text(), node.Name()+".windows")
}

// parsePipeline returns nil if it has found a fault.
func (c Config) parsePipeline(node settings.Node, functions []*accumulator.Function) *plan.Plan {
	replacement := c.input.definitions[node.Name()]
	if replacement != nil {
		compiled, err := c.CompileDefinition(replacement)
		node.Check(err)
		return compiled
	}
	faults := node.Faults()
	checkName(node)
	node.Allow("from", "time", "timezone", "dates", "epoch", "where", "dedupe", "upsert", "key", "window", "aggregate", "to")
	spec := c.parseInput(node)
	if node.Faults() == faults {
		if node.Require("from", "window", "aggregate"); spec.Time == "" {
			node.Require("time")
		}
	}
	spec.To, spec.Dedupe, spec.Window, spec.Functions = topicName(node.Get("to")), node.Get("dedupe").Text(), parseWindow(node.Get("window")), functions
	for _, aggregate := range node.Get("aggregate").Entries() {
		spec.Aggregates = append(spec.Aggregates, definition.Aggregate{Name: aggregate.Name(), Formula: aggregate.Text()})
	}
	if c.parseUpsert(node, &spec); node.Faults() > faults {
		return nil
	}
	plan, err := plan.Compile(spec)
	blame(node, err)
	return plan
}

// underAfter finds a field such as after.region, which tells of Debezium's events.
var underAfter = regexp.MustCompile(`(time|key|upsert|where|when):\(?"(payload\.)?after\.|\w\((payload\.)?after\.`)

// parseInput reads the settings that pipelines and alarms share.
func (c Config) parseInput(node settings.Node) definition.Pipeline {
	topic := c.GetTopic(topicName(node.Get("from")))
	spec := definition.Pipeline{
		Name: node.Name(), From: topic.Name, Changes: topic.Changes, Decode: topic.Decode, Key: node.Get("key").List(), Where: node.Get("where").Text(),
		Time: node.Get("time").Text(), Zone: zone(node.Get("timezone")), Dates: event.DateOrder(node.Get("dates").Choice("day-first", "month-first", "spreadsheet")),
	}
	if choice := node.Get("epoch").Choice("utc", "local"); choice > 0 {
		spec.Epoch = new(event.Epoch(choice - 1))
	}
	if underAfter.MatchString(node.Fingerprint()) && !c.root.Get("topics", topic.Name, "format").Present() {
		spec.Changes = definition.Debezium
	}
	if upstream := c.FindWriter(spec.From); upstream != nil {
		choices := []string{"window_start", "window_end"}
		if upstream.Window.Gap != 0 { // whose start can be any time before
			choices = choices[1:]
		}
		if spec.Changes, spec.Time = definition.Results, cmp.Or(spec.Time, choices[0]); !slices.Contains(choices, spec.Time) {
			node.Get("time").Failf("the results of %s have their time in %s", upstream.Name, strings.Join(choices, " or "))
		}
	}
	return spec
}

// parseUpsert makes sure that, unless the file says otherwise, a change to a row never counts as a new one.
func (c Config) parseUpsert(node settings.Node, spec *definition.Pipeline) {
	setting, upstream := node.Get("upsert"), c.FindWriter(spec.From)
	ids := setting.List()
	off := len(ids) == 1 && strings.EqualFold(ids[0], "false")
	spec.Polled = c.isPolled(spec.From)
	switch {
	case upstream != nil && (setting.Present() || spec.Dedupe != ""):
		node.Failf("it reads the results of %s, whose newest revisions count by themselves: leave out upsert and dedupe", upstream.Name)
	case upstream != nil:
		spec.Upsert = append([]string{"window_start", "window_end"}, upstream.Key...)
	case len(ids) > 0 && !off && spec.Dedupe != "":
		setting.Failf("a pipeline has either upsert or dedupe, not both")
	case len(ids) == 1 && strings.EqualFold(ids[0], "true"):
		spec.UpsertByKey = true
	case len(ids) > 0 && !off:
		spec.Upsert = ids
	case off || spec.Dedupe != "":
	case spec.Polled || spec.Changes == definition.Debezium:
		spec.UpsertByKey = true
	case spec.From == tracker.Topic && c.Devices.Protocols != nil: // a report may have been sent again, to another node
		spec.Dedupe = "id"
	}
}

// keyByRowID keeps the versions of each row that an upsert pipeline reads in order.
func (c Config) keyByRowID(p *plan.Plan) {
	if !p.Upserts() || p.Changes == definition.Results {
		return
	}
	topic := c.GetTopic(p.From)
	topic.Changes = p.Changes
	c.Topics[p.From] = topic
	c.keyBy(p.From, append(slices.Clip(p.Upsert), "id"))
}

func (c Config) isPolled(topic string) bool {
	return slices.ContainsFunc(c.Sources, func(s poller.Source) bool { return s.Topic.Name == topic })
}

func zone(node settings.Node) *time.Location {
	zone, err := event.Zone(node.Text())
	node.Check(err)
	return zone
}

func parseWindow(node settings.Node) definition.Window {
	node.Allow("size", "every", "gap", "lateness", "idle", "keep", "future")
	w := definition.DefaultWindow
	w.Gap, w.DefaultKeep = positive(node.Get("gap")), !node.Get("keep").Present()
	var sizeUnit, everyUnit settings.CalendarUnit
	w.Size, sizeUnit = parseSpan(node.Get("size"))
	w.Every, everyUnit = parseSpan(node.Get("every"))
	switch {
	case w.Every == 0:
		w.Calendar = sizeUnit
	case (sizeUnit == settings.Months) != (everyUnit == settings.Months):
		node.Failf("months differ in length, so size and every must both be in months, as in {size: 3mo, every: 1mo}, or neither")
	case sizeUnit != settings.NotCalendar && everyUnit != settings.NotCalendar:
		w.Calendar = max(sizeUnit, everyUnit)
	}
	for name, setting := range map[string]*time.Duration{"lateness": &w.Lateness, "idle": &w.Idle, "keep": &w.Keep, "future": &w.Future} {
		if node.Get(name).Present() {
			*setting = node.Get(name).Duration()
		}
	}
	return w
}

// parseSpan reads a window's size or step, which alone may be in months.
func parseSpan(node settings.Node) (time.Duration, settings.CalendarUnit) {
	count, unit := node.CalendarSpan()
	if unit != settings.Months || count == 0 {
		return positive(node), unit
	}
	return min(time.Duration(count), eventtime.MaxDuration/eventtime.Month+1) * eventtime.Month, unit
}

func (c Config) checkWiring(node settings.Node, plan *plan.Plan) {
	for _, other := range c.Pipelines {
		if plan.To == other.To || plan.To == other.Rejects() || other.To == plan.Rejects() {
			node.Get("to").Failf("%s already writes to %s; each pipeline needs its own topic", other.Name, plan.To)
		}
	}
	if plan.From == plan.Rejects() || plan.To == plan.Rejects() {
		node.Get("from").Failf("a pipeline cannot read or write its own rejects")
	}
	for name, used := range map[string]bool{alarm.Topic: c.root.Get("alarms").Present(), fleet.View: c.Devices.Protocols != nil} {
		if used && (plan.Name == name || plan.To == name) {
			node.Failf("the name %s is taken by the section of that name", name)
		}
	}
}
