package stored

import "encoding/json"

// Nodes send each other CheckpointMetadata as JSON. Two fields keep the names that the first release gave them there,
// so that a cluster reports its progress truly during a rolling upgrade.

type (
	plainSource   Source
	plainMetadata CheckpointMetadata
)

func (s *Source) toWire() any {
	return &struct {
		*plainSource
		NextOffset *int64 `json:"mark"`
	}{(*plainSource)(s), &s.NextOffset}
}

func (m *CheckpointMetadata) toWire() any {
	return &struct {
		*plainMetadata
		CleanupTime *int64 `json:"horizon"`
	}{(*plainMetadata)(m), &m.CleanupTime}
}

// MarshalJSON implements json.Marshaler.
func (s *Source) MarshalJSON() ([]byte, error) { return json.Marshal(s.toWire()) }

// UnmarshalJSON implements json.Unmarshaler.
func (s *Source) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, s.toWire()) }

// MarshalJSON implements json.Marshaler.
func (m *CheckpointMetadata) MarshalJSON() ([]byte, error) { return json.Marshal(m.toWire()) }

// UnmarshalJSON implements json.Unmarshaler.
func (m *CheckpointMetadata) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, m.toWire())
}
