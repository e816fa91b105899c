package config

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"troupe/actors/device"
	"troupe/actors/registry"
	"troupe/codecs/jt808"
	"troupe/codecs/settings"
	"troupe/codecs/teltonika"
	"troupe/codecs/tracker"
	"troupe/codecs/value"
	"troupe/storage/log"
)

// Devices is the configuration's section of that name.
type Devices struct {
	Protocols []*device.Protocol
	// Feeds are the topics whose records change the registry.
	Feeds []log.Topic
}

// builtInProtocols are those of every node. Their idle limits are well above the longest heartbeats that devices are set to.
var builtInProtocols = []Protocol{{Name: "jt808", Idle: 30 * time.Minute, New: jt808.New}, {Name: "teltonika", Idle: 2 * time.Hour, New: teltonika.New}}

func (c *Config) parseDevices(section settings.Node, added []Protocol) {
	var names []string
	for _, known := range slices.Concat(builtInProtocols, added) {
		if names = append(names, known.Name); section.Get(known.Name).Present() {
			c.Devices.Protocols = append(c.Devices.Protocols, parseProtocol(section.Get(known.Name), known))
		}
	}
	faults := section.Faults()
	if section.Allow(append(names, "registry")...); !section.Present() {
		return
	} else if c.Devices.Protocols == nil && section.Faults() == faults {
		section.Failf("it needs a listener, as in `jt808: {listen: \"0.0.0.0:8808\"}`")
	}
	topic := c.GetTopic(tracker.Topic)
	if topic.Key = cmp.Or(topic.Key, "device"); topic.Key != "device" {
		c.root.Get("topics", tracker.Topic, "key").Failf("devices' reports have the key device")
	}
	c.Topics[tracker.Topic] = topic

	node := section.Get("registry")
	if node.Allow("topic", "database", "table", "cursor", "key"); node.Get("topic").Present() {
		c.Devices.Feeds = append(c.Devices.Feeds, c.GetTopic(topicName(node.Get("topic"))).Topic)
	}
	if node.Get("database").Present() || node.Get("table").Present() {
		rows := log.Topic{Name: log.InternalPrefix + "registry.rows", Partitions: 1}
		source := parseTable(node, "devices.registry", rows)
		source.KeyChoices = []string{"device", "device_id", "imei", "phone"} // before a primary key, which is often only a counter
		source.Redact = registry.Redact
		c.Sources, c.Devices.Feeds = append(c.Sources, source), append(c.Devices.Feeds, rows)
	}
}

func parseProtocol(node settings.Node, known Protocol) *device.Protocol {
	node.Allow("listen", "idle", "proxies", "timezone", "signals", "registration_window")
	node.Require("listen")
	p := &device.Protocol{Name: known.Name, New: known.New, Listen: node.Get("listen").Text(), Idle: cmp.Or(positive(node.Get("idle")), known.Idle, 30*time.Minute)}
	if _, _, err := net.SplitHostPort(p.Listen); err != nil && p.Listen != "" {
		node.Get("listen").Failf("write a host and a port, as in 0.0.0.0:8808")
	}
	var err error
	p.Proxies, err = ParseNetworks(node.Get("proxies").List())
	node.Get("proxies").Check(err)
	p.Zone = zone(node.Get("timezone"))
	p.RegistrationWindow = positive(node.Get("registration_window"))
	for _, signal := range node.Get("signals").Entries() {
		choices := signal.Items() // one for each model
		if choices == nil {
			choices = []settings.Node{signal}
		}
		for _, choice := range choices {
			p.Signals = append(p.Signals, parseSignal(choice))
		}
	}
	return p
}

func parseSignal(node settings.Node) tracker.Mapping {
	node.Allow("item", "pgn", "at", "bytes", "type", "scale", "add", "model")
	m := tracker.Mapping{
		Name: node.Name(), J1939: node.Get("pgn").Present(), Model: node.Get("model").Text(), At: int(node.Get("at").Number(0, 0, 1023)), Bytes: node.Get("bytes").Count(1023),
		Encoding: tracker.Encoding(max(node.Get("type").Choice("unsigned", "signed", "switch", "text"), 1) - 1), Scale: exact(node.Get("scale")), Add: exact(node.Get("add")),
	}
	text, base := strings.ToLower(node.Get("item").Text()+node.Get("pgn").Text()), 10
	if digits, isHex := strings.CutPrefix(text, "0x"); isHex {
		text, base = digits, 16
	}
	item, err := strconv.ParseUint(text, base, 18)
	if m.Item = uint32(item); err != nil || m.J1939 == node.Get("item").Present() {
		node.Failf("give either an item's id, as in `item: 0xE1`, or a J1939 group, as in `pgn: 65262`")
	} else if m.Encoding != tracker.Text && (m.Bytes > 8 || (m.J1939 && m.Bytes == 0)) {
		node.Failf("give `bytes`, from 1 to 8")
	}
	return m
}

func exact(node settings.Node) value.Value {
	number := value.OfText(node.Decimal()).AsNumber()
	if number.Kind() == value.Invalid {
		node.Failf("%s", number.Text())
	}
	return number
}
