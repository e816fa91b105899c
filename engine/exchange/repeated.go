package exchange

// RepeatedMarker is the last member of a record that a poller writes when it loads a table again, for a row that has
// not changed. Only an upsert pipeline takes such a record: any other stage would count the row twice.
const RepeatedMarker = `"__repeated":true`

func isRepeatedRow(record []byte) bool {
	const suffix = "," + RepeatedMarker + "}"
	return len(record) > len(suffix) && string(record[len(record)-len(suffix):]) == suffix
}
