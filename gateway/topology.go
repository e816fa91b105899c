package gateway

import (
	"troupe/connectors/publish"
	"troupe/engine/definition"
	"troupe/engine/plan"
)

// Topic is a topic's configuration.
type Topic = publish.Topic

// FindTopic implements publish.Catalog.
func (t *Topology) FindTopic(name string) (topic Topic, configured bool) {
	topic, configured = t.Topics[name]
	return topic, configured
}

// GetWriter implements publish.Catalog.
func (t *Topology) GetWriter(topic string) string { return t.Writers[topic] }

// GetKeyFormat implements publish.Catalog.
func (t *Topology) GetKeyFormat(topic string) (fields []string, format definition.Pipeline) {
	return t.TopicKeys[topic], t.TopicFormats[topic]
}

// ListReaders implements publish.Catalog.
func (t *Topology) ListReaders(topic string) (plans []*plan.Plan) {
	for _, stage := range t.Pipelines {
		if stage.Plan.From == topic {
			plans = append(plans, stage.Plan)
		}
	}
	return plans
}
