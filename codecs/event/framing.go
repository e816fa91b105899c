package event

import "bytes"

// A schema registry's header is a zero byte and a schema id of four bytes.
const registryHeaderBytes = 5

var byteOrderMark = []byte("\uFEFF")

func hasRegistryHeader(record []byte) bool {
	return len(record) > registryHeaderBytes && record[0] == 0
}

// TrimFraming removes a schema registry's header, or a byte-order mark, from a record that is JSON after it.
func TrimFraming(record []byte) []byte {
	if len(record) == 0 || record[0] == '{' {
		return record
	}
	if hasRegistryHeader(record) && startsWithJSON(record[registryHeaderBytes:]) {
		return record[registryHeaderBytes:]
	}
	return bytes.TrimPrefix(record, byteOrderMark)
}
