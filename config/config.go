// Package config turns a YAML file into checked definitions of topics, pipelines, rules, sources and sinks.
//
// Parsing has no side effects beyond reading the files that the configuration names, and reports each fault with its line.
// A Config is not changed after Parse returns it.
package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"troupe/actors/ocr"
	"troupe/codecs/event"
	"troupe/codecs/settings"
	"troupe/codecs/tracker"
	"troupe/connectors/poller"
	"troupe/connectors/tablesink"
	"troupe/engine/alarm"
	"troupe/engine/definition"
	"troupe/engine/geofence"
	"troupe/engine/operator/process"
	"troupe/engine/plan"
	"troupe/gateway"
	"troupe/storage/log"
)

// MaxPartitions is the most partitions that a configuration may give a topic.
const MaxPartitions = 1024

// Config is a checked configuration.
type Config struct {
	Topics    map[string]gateway.Topic
	Pipelines []*plan.Plan
	Alarms    []AlarmRule
	Fences    map[string][]*geofence.Fence // by set
	Actors    []*process.KeyedProcessFunction
	Sources   []poller.Source
	Sinks     []tablesink.Sink
	Devices   Devices
	Video     Video
	OCR       *ocr.Settings

	root  settings.Node
	input input
	// Reread is nil for a configuration that is not a file's.
	Reread func() (Config, error)
}

// Load reads and checks a file. Errors give the line and the likely fix.
func Load(path string, added Extensions) (Config, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return Config{}, err
	}
	config, err := Parse(path, text, added)
	config.Reread = func() (Config, error) { return Load(path, added) }
	return config, err
}

// Parse is Load for text, which errors call by name.
func Parse(name string, text []byte, added Extensions) (Config, error) {
	return input{name: name, text: text, extensions: added, files: map[string][]byte{}}.parse(nil)
}

// parse takes the sections video and ocr from earlier, which has the same text, unless that is nil.
func (in input) parse(earlier *Config) (Config, error) {
	added := in.extensions
	root, err := settings.Parse(in.name, in.text)
	if err != nil {
		return Config{}, err
	}
	c := Config{root: root, input: in, Topics: map[string]gateway.Topic{}, Fences: map[string][]*geofence.Fence{}, Actors: added.Actors}
	root.Allow("topics", "sources", "pipelines", "sinks", "alarms", "devices", "video", "ocr")
	for _, node := range root.Get("topics").Entries() {
		c.Topics[node.Name()] = c.parseTopic(node)
	}
	if earlier == nil {
		c.Video, c.OCR = parseVideo(root.Get("video"), added.Detectors), parseOCR(root.Get("ocr"))
	} else {
		c.Video, c.OCR = earlier.Video, earlier.OCR
	}
	c.parseDevices(root.Get("devices"), added.Protocols)
	for _, node := range root.Get("sources").Entries() {
		c.parseSource(node)
	}
	c.parsePipelines(root.Get("pipelines"), added.Functions)
	for _, node := range root.Get("alarms").Entries() {
		c.parseAlarm(node)
	}
	for _, node := range root.Get("sinks").Entries() {
		c.parseSink(node)
	}
	for _, program := range c.Actors {
		if c.keyBy(program.Plan.From, program.Plan.Key); c.plan(program.Plan.Name) != nil {
			root.Get("pipelines", program.Plan.Name).Failf("an actor has this name")
		} else if plan := c.FindWriter(program.Plan.To); plan != nil {
			root.Get("pipelines", plan.Name).Failf("the actor %s writes to %s too; each pipeline needs its own topic", program.Plan.Name, plan.To)
		}
	}
	return c, root.Err()
}

func (c Config) parseTopic(node settings.Node) gateway.Topic {
	node.Allow("partitions", "replicas", "retention", "retention_size", "key", "format", "descriptor", "message")
	node.Check(log.CheckName(node.Name()))
	topic := gateway.Topic{Key: node.Get("key").Text(), Topic: log.Topic{
		Name: node.Name(), Partitions: node.Get("partitions").Count(MaxPartitions), Replicas: node.Get("replicas").Count(16),
		RetentionBytes: node.Get("retention_size").Bytes(), Retention: log.Unlimited,
	}}
	if retention := node.Get("retention"); !strings.EqualFold(retention.Text(), "forever") {
		topic.Retention = positive(retention)
	}
	const debezium, protobuf = 2, 3
	format := node.Get("format").Choice("json", "debezium", "protobuf")
	if format == debezium {
		topic.Changes, topic.Key = definition.Debezium, cmp.Or(topic.Key, "id")
	}
	if descriptor := node.Get("descriptor"); format == protobuf || descriptor.Present() || node.Get("message").Present() {
		node.Require("descriptor", "message")
		set, err := c.input.readFile(descriptor.Path())
		if err == nil {
			topic.Descriptor = sha256.Sum256(set)
			topic.Decode, err = event.Protobuf(set, node.Get("message").Text())
		}
		if descriptor.Present() {
			descriptor.Check(err)
		}
	}
	return topic
}

// GetTopic returns a topic's settings, which are zero if it is not configured.
func (c Config) GetTopic(name string) gateway.Topic {
	topic := c.Topics[name]
	topic.Name = name
	return topic
}

// ListWriters names what writes each topic that clients must leave alone.
func (c Config) ListWriters() map[string]string {
	writers := map[string]string{}
	for _, plan := range c.Pipelines {
		writers[plan.To], writers[plan.Rejects()] = "the pipeline "+plan.Name, "the pipeline "+plan.Name
	}
	for _, rule := range c.Alarms {
		writers[alarm.Topic] = "the alarms' rules"
		writers[plan.RejectsOf(alarm.StagePrefix+rule.Input.Name)] = "the rule " + rule.Input.Name
	}
	for _, program := range c.ListProcessFunctions() {
		writers[program.Plan.Rejects()] = "the stage " + program.Plan.Name
	}
	for _, program := range c.Actors {
		writers[program.Plan.To] = "the actor " + program.Plan.Name
	}
	for _, source := range c.Sources {
		writers[source.Topic.Name] = "the source " + source.Name
	}
	return writers
}

// keyBy keeps the events of one key in order, unless the topic has a key of its own.
func (c Config) keyBy(name string, key []string) {
	if topic := c.GetTopic(name); topic.Key == "" && len(key) > 0 {
		topic.Key, topic.Implied = key[0], true
		c.Topics[name] = topic
	}
}

// PlainName matches the name of a pipeline, a rule, a source, a sink or an extension.
var PlainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`)

func checkName(node settings.Node) {
	if !PlainName.MatchString(node.Name()) || log.CheckName(node.Name()+".") != nil {
		node.Failf("a name has up to 64 letters, digits, '_' and '-', and is not \"troupe\"")
	}
}

func topicName(node settings.Node) string {
	name := node.Text()
	if name != "" {
		node.Check(log.CheckName(name))
	}
	return name
}

func positive(node settings.Node) time.Duration {
	faults := node.Faults()
	d := node.Duration()
	if node.Present() && d < time.Millisecond && node.Faults() == faults {
		node.Failf("it must be at least 1ms")
	}
	return d
}

// webAddress never repeats the address, which is often a secret.
func webAddress(node settings.Node) string {
	address := node.Text()
	if u, err := url.Parse(address); address != "" && (err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "") {
		node.Failf("write an address that starts with http:// or https://")
	}
	return address
}

// blame notes an error at the setting that it is about.
func blame(node settings.Node, err error) {
	if fault, ok := errors.AsType[*definition.Error](err); ok {
		node = node.Get(fault.Path...)
	}
	node.Check(err)
}

// Pipeline returns the pipeline with this name, or with no name, the only one.
func (c Config) Pipeline(name string) (*plan.Plan, error) {
	var names []string
	for _, plan := range c.Pipelines {
		names = append(names, plan.Name)
	}
	if i := slices.Index(names, name); i >= 0 || (name == "" && len(names) == 1) {
		return c.Pipelines[max(i, 0)], nil
	}
	return nil, fmt.Errorf("there is no pipeline named %q; %s", name, settings.Suggest(name, names))
}

func (c Config) plan(name string) *plan.Plan {
	return find(c.Pipelines, func(p *plan.Plan) bool { return p.Name == name })
}

// FindWriter returns the pipeline whose results a topic has, or nil.
func (c Config) FindWriter(topic string) *plan.Plan {
	return find(c.Pipelines, func(p *plan.Plan) bool { return p.To == topic })
}

func find[T any](all []*T, requested func(*T) bool) *T {
	if i := slices.IndexFunc(all, requested); i >= 0 {
		return all[i]
	}
	return nil
}

// Flows lists what reads what and writes where, a line each.
func (c Config) Flows() (lines []string) {
	add := func(name, from, to string) { lines = append(lines, fmt.Sprintf("%s: %s → %s", name, from, to)) }
	for _, p := range c.Devices.Protocols {
		add(p.Name, p.Listen, tracker.Topic)
	}
	for _, s := range c.Sources {
		add(s.Name, "table "+s.Table, s.Topic.Name)
	}
	for _, d := range c.Video.Detectors {
		add(d.Name, d.Kind, c.Video.Events)
	}
	for _, plan := range c.Pipelines {
		add(plan.Name, plan.From, plan.To)
	}
	for _, a := range c.Alarms {
		add(a.Input.Name, a.Input.From, alarm.Topic)
	}
	for _, s := range c.Sinks {
		add(s.Name, s.Topic.Name, "table "+s.Table)
	}
	return lines
}

// ListTopicKeys returns the fields that a grant's keys refer to in each topic: the key of the pipeline that
// writes it, or else of those that read it if they agree, or else the topic's own.
func (c Config) ListTopicKeys() map[string][]string {
	keys := map[string][]string{}
	for name, topic := range c.Topics {
		if topic.Key != "" && !topic.Implied {
			keys[name] = []string{topic.Key}
		}
	}
	for _, reader := range c.Pipelines {
		disagrees := func(other *plan.Plan) bool {
			return other.From == reader.From && other.Key != nil && !slices.Equal(other.Key, reader.Key)
		}
		if reader.Key != nil && !slices.ContainsFunc(c.Pipelines, disagrees) {
			keys[reader.From] = reader.Key
		}
	}
	for _, writer := range c.Pipelines {
		keys[writer.To] = writer.Key
	}
	if c.Alarms != nil {
		keys[alarm.Topic] = []string{"key"}
	}
	if c.Devices.Protocols != nil {
		keys[tracker.Topic] = []string{"device"}
	}
	return keys
}

// ListTopicFormats returns, for each topic of Debezium events or protobuf, a spec that reads its rows.
func (c Config) ListTopicFormats() map[string]definition.Pipeline {
	formats := map[string]definition.Pipeline{}
	for name, topic := range c.Topics {
		formats[name] = definition.Pipeline{Changes: topic.Changes, Decode: topic.Decode, UpsertByKey: topic.Changes == definition.Debezium}
	}
	for _, plan := range c.Pipelines {
		if plan.Changes == definition.Debezium { // with no `format`, by the fields that it names
			formats[plan.From] = definition.Pipeline{Changes: plan.Changes, Decode: plan.Decode, UpsertByKey: true}
		}
	}
	return formats
}

// IsEmpty reports whether the file has no document at all.
func (c Config) IsEmpty() bool { return !c.root.Present() }

// Fingerprint returns text that differs whenever the settings under a path do.
func (c Config) Fingerprint(path ...string) string { return c.root.Get(path...).Fingerprint() }
