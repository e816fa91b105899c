package registry

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"

	"troupe/codecs/stored"
)

// A row id names the row of a feed that lists a device: the topic, a space, and the row's key as a JSON object.
// A change event for a deleted row may have nothing but that key, which need not be the device's id.
func newRowID(topic string, key []byte) string { return topic + " " + string(key) }

func splitRowID(rowID string) (topic, key string) {
	topic, key, _ = strings.Cut(rowID, " ")
	return topic, key
}

// rowIndex finds a device by stored.Device.RowId.
type rowIndex struct {
	mu          sync.Mutex
	deviceByRow map[string]string
	rowByDevice map[string]string
}

func newRowIndex() *rowIndex {
	return &rowIndex{deviceByRow: map[string]string{}, rowByDevice: map[string]string{}}
}

// update takes an empty rowID for a device that has none, or is removed.
func (x *rowIndex) update(device, rowID string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	previous := x.rowByDevice[device]
	if x.deviceByRow[previous] == device {
		delete(x.deviceByRow, previous)
	}
	delete(x.rowByDevice, device)
	if rowID != "" {
		x.deviceByRow[rowID], x.rowByDevice[device] = device, rowID
	}
}

func (x *rowIndex) findDevice(rowID string) string {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.deviceByRow[rowID]
}

// rowResolver works out which devices a batch of a feed's records removes.
type rowResolver struct {
	*Registry
	// The batch's earlier records are not stored yet.
	pendingDeviceByRow, pendingRowByDevice map[string]string
	// legacyDevices caches indexByAttributes, by the key's column names.
	legacyDevices map[string]map[string]string
}

func (r *Registry) newRowResolver() *rowResolver {
	return &rowResolver{
		Registry: r, pendingDeviceByRow: map[string]string{}, pendingRowByDevice: map[string]string{},
		legacyDevices: map[string]map[string]string{},
	}
}

func (r *rowResolver) getRowID(device string) string {
	rowID, isPending := r.pendingRowByDevice[device]
	if isPending {
		return rowID
	}
	id, _ := r.Find(device)
	return r.Get(id).GetRowId()
}

// findDevice returns the device that a row lists, or "".
func (r *rowResolver) findDevice(rowID string) string {
	for _, device := range []string{r.pendingDeviceByRow[rowID], r.rows.findDevice(rowID)} {
		if device != "" && r.getRowID(device) == rowID {
			return device
		}
	}
	return ""
}

// listDevice notes that a row lists a device. It returns the device that the row listed before, if that is another.
func (r *rowResolver) listDevice(rowID, device string) (replaced string) {
	replaced = r.findDevice(rowID)
	r.pendingDeviceByRow[rowID], r.pendingRowByDevice[device] = device, rowID
	if replaced == device {
		return ""
	}
	return replaced
}

// findDeleted returns the device to remove for a deleted row, or "". named is the id that the record seems to have.
func (r *rowResolver) findDeleted(rowID, named string) string {
	device := r.findDevice(rowID)
	if device != "" {
		return device
	}
	topic, key := splitRowID(rowID)
	device = r.findByAttributes(key)
	if device != "" {
		return device
	}
	otherTopic, _ := splitRowID(r.getRowID(named))
	if otherTopic == topic { // another row has listed it since
		return ""
	}
	return named
}

// findByAttributes finds a device that was stored without a row id. A key column that is not its id is an attribute.
func (r *rowResolver) findByAttributes(key string) string {
	var columns map[string]json.RawMessage
	_ = json.Unmarshal([]byte(key), &columns) // a row id's key is an object
	names := slices.Sorted(maps.Keys(columns))
	cacheKey := strings.Join(names, "\x00")
	if r.legacyDevices[cacheKey] == nil {
		r.legacyDevices[cacheKey] = indexByAttributes(r.devices.All(), names)
	}
	device := r.legacyDevices[cacheKey][joinValues(columns, names)]
	if r.getRowID(device) != "" {
		return ""
	}
	return device
}

// indexByAttributes maps the values of some attributes to the device, without a row id, that alone has them.
func indexByAttributes(devices map[string]*stored.Device, names []string) map[string]string {
	index := map[string]string{}
	for id, device := range devices {
		var attributes map[string]json.RawMessage
		if device.RowId != "" || json.Unmarshal(device.Attributes, &attributes) != nil {
			continue
		}
		values := joinValues(attributes, names)
		_, isAmbiguous := index[values]
		if isAmbiguous || values == "" {
			id = ""
		}
		index[values] = id
	}
	return index
}

// joinValues returns "" unless columns has every name.
func joinValues(columns map[string]json.RawMessage, names []string) string {
	var values [][]byte
	for _, name := range names {
		if columns[name] == nil {
			return ""
		}
		values = append(values, columns[name])
	}
	return string(bytes.Join(values, []byte{','}))
}
