package gateway

import (
	"cmp"
	"maps"
	"math"
	"net/url"
	"slices"
	"time"

	"troupe/codecs/wire"
	"troupe/engine/alarm"
	"troupe/engine/definition"
	"troupe/engine/exchange"
	"troupe/engine/plan"
	"troupe/storage/log"
)

// recordFilter reports whether a record is to be sent.
type recordFilter func(*log.Record) bool

// parseTimeRange returns the filter for the parameters from, to and by.
func (g *Gateway) parseTimeRange(query url.Values, topic string) (recordFilter, error) {
	by, err := parseChoice(query, "by", "event_time", "arrival")
	if err != nil {
		return nil, err
	}
	plan, err := g.findTimePlan(topic)
	if err != nil {
		return nil, err
	}
	zone := time.UTC
	if plan != nil {
		zone = plan.Zone
	} else if by == "event_time" {
		return nil, wire.Errorf(wire.BadRequest, "by=event_time needs a pipeline that reads a time field from %s", topic)
	}
	earliest, latest := time.Unix(0, math.MinInt64), time.Unix(0, math.MaxInt64)
	from, fromErr := earliest, error(nil)
	if query.Get("from") != "end" {
		from, fromErr = timeOf(query, "from", zone, earliest)
	}
	to, toErr := timeOf(query, "to", zone, latest)
	switch {
	case fromErr != nil || toErr != nil:
		return nil, cmp.Or(fromErr, toErr)
	case !from.Before(to):
		return nil, wire.Errorf(wire.BadRequest, "from must be before to, which is exclusive")
	case from.Equal(earliest) && to.Equal(latest):
		return func(*log.Record) bool { return true }, nil
	case plan == nil || by == "arrival":
		return func(r *log.Record) bool { return from.UnixNano() <= r.Arrival && r.Arrival < to.UnixNano() }, nil
	}
	hasTimeInRange := exchange.NewTimeFilter(plan, from.UnixNano(), to.UnixNano())
	return func(r *log.Record) bool { return hasTimeInRange(r.Value) }, nil
}

// findTimePlan returns a plan whose Time is the field that has the event time of topic's records, or nil if none is known.
// Of several stages that read the topic, it takes the first pipeline by name, or else the first keyed stage.
func (g *Gateway) findTimePlan(topic string) (*plan.Plan, error) {
	stages := g.Topology().Pipelines
	var pipelinePlan, keyedPlan *plan.Plan
	for _, name := range slices.Sorted(maps.Keys(stages)) {
		plan, isKeyed := stages[name].Plan, stages[name].Function != nil
		switch {
		case plan.To == topic && !isKeyed:
			return compileTimePlan("window_start", plan.Zone)
		case plan.To == topic && topic == alarm.Topic:
			return compileTimePlan("time", time.UTC)
		case plan.From != topic || plan.Time == "":
		case isKeyed:
			keyedPlan = cmp.Or(keyedPlan, plan)
		default:
			pipelinePlan = cmp.Or(pipelinePlan, plan)
		}
	}
	return cmp.Or(pipelinePlan, keyedPlan), nil
}

// compileTimePlan returns a plan that reads only a time field. Compile requires its window and aggregate, which are never used.
func compileTimePlan(field string, zone *time.Location) (*plan.Plan, error) {
	return plan.Compile(definition.Pipeline{
		Time: field, Zone: zone, Window: definition.Window{Size: time.Hour},
		Aggregates: []definition.Aggregate{{Name: "n", Formula: "count()"}},
	})
}
