package registry

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"troupe/codecs/debezium"
	"troupe/codecs/event"
	"troupe/codecs/settings"
	"troupe/codecs/value"
)

// MaxAttributes is the most bytes in a device's attributes, which every report repeats.
const MaxAttributes = 8 << 10

// Entry is a device as users write it.
type Entry struct {
	Device   string `json:"device"`
	Protocol string `json:"protocol"`
	// AuthCode is never shown.
	AuthCode   string          `json:"auth_code,omitempty"`
	Model      string          `json:"model,omitempty"`
	Timezone   string          `json:"timezone,omitempty"`
	Attributes json.RawMessage `json:"attributes"`
	// Removed is for a record that deletes the device.
	Removed bool `json:"-"`
	// hasPhone means that the id is an IMEI, beside which the row has a phone number.
	hasPhone bool
	codeHash []byte
	// rowID is set for a feed's record that says which row it is.
	rowID string
	// unchanged has the columns for which a change event has a TOAST placeholder.
	unchanged []string
}

// hashColumn stands for the code in a polled row.
const hashColumn = "__code_sha256"

var (
	idColumns   = []string{"device", "device_id", "imei", "phone", "id"}
	codeColumns = []string{"auth_code", "authcode", "authentication_code"}
)

// A table of devices often has such columns, which must not be repeated in every report.
var secretName = regexp.MustCompile(`(?i)passw|secret|token|api.?key`)

var underscores = strings.NewReplacer(" ", "_", "-", "_")

// plainName spells a column's name as in "Device ID" → device_id.
func plainName(column string) string { return underscores.Replace(strings.ToLower(column)) }

// ParseEntry reads a row of a file or a table, or a change event. Columns that it does not know are attributes.
// The id is in the column of that name, if one is given.
func ParseEntry(record []byte, idColumn string) (e Entry, err error) {
	var row map[string]json.RawMessage
	if json.Unmarshal(record, &row) != nil || row == nil {
		return e, errors.New("a device is a JSON object")
	}
	if row["payload"] != nil && row["schema"] != nil {
		return ParseEntry(row["payload"], idColumn)
	} else if op := text(row["op"]); op == "d" && row["before"] != nil {
		e, err = ParseEntry(row["before"], idColumn)
		e.Removed = true
		return e, err
	} else if op != "" && row["after"] != nil {
		return ParseEntry(row["after"], idColumn)
	}
	names := map[string]string{}
	var unchanged []string
	for name, raw := range row {
		if text(raw) == debezium.Placeholder {
			unchanged = append(unchanged, name)
			delete(row, name)
		} else {
			names[plainName(name)] = name
		}
	}
	take := func(choices ...string) (raw json.RawMessage) {
		for _, choice := range choices {
			if name, ok := names[plainName(choice)]; ok {
				raw = row[name]
				delete(row, name)
				break
			}
		}
		return raw
	}
	ids := idColumns
	if idColumn != "" {
		ids = []string{idColumn}
	}
	e = Entry{Device: text(take(ids...)), Protocol: text(take("protocol")), AuthCode: text(take(codeColumns...)), Timezone: text(take("timezone", "time_zone"))}
	e.unchanged = unchanged
	take("__repeated")
	if hash := take(hashColumn); e.AuthCode != "" {
		e.codeHash = Hash([]byte(e.AuthCode))
	} else if hash != nil && (json.Unmarshal(hash, &e.codeHash) != nil || len(e.codeHash) != sha256.Size) {
		return e, fmt.Errorf("%s is not a hash", hashColumn)
	}
	e.hasPhone = idColumn == "" && names["imei"] != "" && row[names["imei"]] == nil && text(row[names["phone"]]) != ""
	e.Model, e.Removed = text(row[names["model"]]), text(take("__op")) == "d"
	for _, flag := range []string{"deleted", "__deleted"} {
		given := text(take(flag))
		removed := value.OfText(given).AsBool()
		if e.Removed = removed.True() || e.Removed; removed.Kind() == value.Invalid {
			return e, fmt.Errorf("%s is %.40q, which is neither true nor false", flag, given)
		}
	}
	e.Removed = strings.Trim(text(take("deleted_at")), "0-:. TZ") != "" || e.Removed // some tables have zero for never
	model := bytes.Clone(row["model"])
	if nested := take("attributes"); nested != nil && json.Unmarshal(nested, &row) != nil && json.Unmarshal([]byte(text(nested)), &row) != nil {
		return e, errors.New("attributes must be a JSON object")
	} else if row == nil {
		row = map[string]json.RawMessage{}
	}
	if e.Model = cmp.Or(e.Model, text(row["model"])); text(model) != "" { // before the one that the attributes had
		row["model"] = model
	}
	maps.DeleteFunc(row, func(name string, _ json.RawMessage) bool { return secretName.MatchString(name) })
	e.Attributes, err = json.Marshal(row)
	return e, err
}

// mergeUnchanged returns the attributes, with the previous values of the unchanged columns.
func (e *Entry) mergeUnchanged(previous []byte) []byte {
	var merged map[string]json.RawMessage
	if json.Unmarshal(previous, &merged) != nil || merged == nil {
		return e.Attributes
	}
	isNested := func(name string) bool { return plainName(name) == "attributes" }
	if !slices.ContainsFunc(e.unchanged, isNested) { // which may have held any of them
		maps.DeleteFunc(merged, func(name string, _ json.RawMessage) bool { return !slices.Contains(e.unchanged, name) })
	}
	_ = json.Unmarshal(e.Attributes, &merged) // ParseEntry has encoded them
	attributes, _ := json.Marshal(merged)     // they have just been decoded
	return attributes
}

// text reads a string, or a number as it is written.
func text(raw json.RawMessage) (s string) {
	if json.Unmarshal(raw, &s) != nil {
		s = string(raw)
	}
	return strings.TrimSpace(s)
}

var (
	idForms = map[string]*regexp.Regexp{"jt808": regexp.MustCompile(`^[0-9a-f]{1,20}$`), "teltonika": regexp.MustCompile(`^[0-9]{1,17}$`)}
	anyID   = regexp.MustCompile(`^[\w.:@-]{1,64}$`)
	spelled = strings.NewReplacer("/", "", " ", "", "-", "", "_", "")
)

// check brings the id and the protocol to their standard spelling.
func (e *Entry) check(protocols []string) error {
	if len(protocols) == 1 {
		e.Protocol = cmp.Or(e.Protocol, protocols[0])
	}
	if e.Device == "" {
		return fmt.Errorf("the device's id is missing: name a column %s", strings.Join(idColumns, ", or "))
	} else if e.Protocol == "" && !e.Removed {
		return fmt.Errorf("the protocol of %.40q is missing: give one of %s", e.Device, strings.Join(protocols, ", "))
	}
	protocol := strings.Replace(spelled.Replace(strings.ToLower(e.Protocol)), "jtt808", "jt808", 1)
	if i := slices.IndexFunc(protocols, func(p string) bool { return spelled.Replace(p) == protocol }); i >= 0 {
		e.Protocol = protocols[i]
	} else if !e.Removed {
		return fmt.Errorf("no listener has the protocol %.40q; %s", e.Protocol, settings.Suggest(e.Protocol, protocols))
	}
	written := e.Device
	switch e.Protocol {
	case "jt808":
		if e.Device = strings.TrimLeft(strings.ToLower(e.Device), "0"); e.hasPhone {
			return errors.New("a jt808 device could go by its imei or its phone: name the column that has its id `device`")
		}
	case "teltonika":
		e.Device = fmt.Sprintf("%015s", e.Device) // spreadsheets drop leading zeros
	}
	if !cmp.Or(idForms[e.Protocol], anyID).MatchString(e.Device) {
		return fmt.Errorf("%.40q is not the id of a %s device", written, e.Protocol)
	} else if len(e.Attributes) > MaxAttributes || len(e.AuthCode) > 255 || len(e.Model) > 255 {
		return fmt.Errorf("the attributes may have %d bytes, and the code and the model 255", MaxAttributes)
	}
	_, err := event.Zone(e.Timezone)
	return err
}
