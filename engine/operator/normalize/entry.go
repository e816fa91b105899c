package normalize

import (
	"crypto/sha256"
	"encoding/binary"

	"troupe/codecs/stored"
	"troupe/codecs/value"
	"troupe/engine/accumulator"
	"troupe/engine/exchange"
	"troupe/engine/state"
)

const idBytes = 16

// rowID stands for an id. It is half a SHA-256, so that not even a sender who tries can make two ids one.
type rowID [idBytes]byte

func hashID(id []byte) rowID {
	sum := sha256.Sum256(id)
	return rowID(sum[:idBytes])
}

// entry is all that is known of one id, so that a change needs one lookup.
type entry struct {
	id        rowID
	isChanged bool

	hasRow  bool
	key     []byte
	row     accumulator.Event
	version exchange.RowVersion
	// tombstoneVersion, if not zero, is the change that last took the row out, and tombstoneTime when it came, in epoch seconds.
	tombstoneVersion exchange.RowVersion
	tombstoneTime    int64
	// expirySequence, if not zero, numbers the row among those that have expired, so that a change to it is not taken for a new row.
	expirySequence int64
	info           *rowInfo
	// tenantIDs has the tenant ids of this plain id. Some may have no row any longer.
	tenantIDs []rowID
}

// rowInfo is what some rows need beyond their inputs, even if `where` has filtered them out.
// The fields but time are those of stored.RowChange.
type rowInfo struct {
	time, lsn              int64
	recordKey, fieldValues []byte
}

// An encoded entry starts with these flags, and has the parts that they name in this order, as varints and
// length-prefixed bytes. The row is last, since its inputs end it.
const (
	hasRemoval = 1 << iota
	hasExpiry
	hasInfo
	hasTenants
	hasRow
)

// entryStore decodes the entries that one change uses, and encodes those that it has changed.
type entryStore struct {
	stored *state.Map
	inputs []int    // those of a row
	loaded []*entry // for the change in hand; the rest of its capacity is reused
	buffer []byte
}

func (s *entryStore) open(m *state.Map, inputCount int) {
	s.stored = m
	for input := range inputCount {
		s.inputs = append(s.inputs, input)
	}
}

// load returns an id's entry, which is blank if it has none. It is valid until save.
func (s *entryStore) load(id rowID) *entry {
	for _, e := range s.loaded {
		if e.id == id {
			return e
		}
	}
	count := len(s.loaded)
	if count < cap(s.loaded) && s.loaded[:count+1][count] != nil {
		s.loaded = s.loaded[:count+1]
	} else {
		s.loaded = append(s.loaded, &entry{})
	}
	e := s.loaded[count]
	e.id = id
	s.decode(e, s.stored.Get(e.id[:]))
	return e
}

// peek returns an entry that is only to be read.
func (s *entryStore) peek(id rowID) *entry {
	e := &entry{}
	s.decode(e, s.stored.GetUncached(id[:]))
	return e
}

// save encodes all before it stores any, since one entry may have bytes of another.
func (s *entryStore) save() {
	ends := make([]int, 0, 8)
	s.buffer = s.buffer[:0]
	for _, e := range s.loaded {
		if e.isChanged {
			s.buffer = s.appendEntry(s.buffer, e)
		}
		ends = append(ends, len(s.buffer))
	}
	start := 0
	for i, e := range s.loaded {
		if e.isChanged {
			s.stored.Put(e.id[:], s.buffer[start:ends[i]])
		}
		start = ends[i]
	}
	s.loaded = s.loaded[:0]
}

// encode returns nil for a blank entry. The result is valid until the next call.
func (s *entryStore) encode(e *entry) []byte {
	if s.buffer = s.appendEntry(s.buffer[:0], e); len(s.buffer) == 0 {
		return nil
	}
	return s.buffer
}

func appendBytes(buf, data []byte) []byte {
	return append(binary.AppendVarint(buf, int64(len(data))), data...)
}

func (s *entryStore) appendEntry(buf []byte, e *entry) []byte {
	start := len(buf)
	buf = append(buf, 0)
	if e.tombstoneVersion != 0 {
		buf[start] |= hasRemoval
		buf = binary.AppendVarint(binary.AppendVarint(buf, e.tombstoneVersion), e.tombstoneTime)
	}
	if e.expirySequence != 0 {
		buf[start] |= hasExpiry
		buf = binary.AppendVarint(buf, e.expirySequence)
	}
	if e.info != nil {
		buf[start] |= hasInfo
		buf = binary.AppendVarint(binary.AppendVarint(buf, e.info.time), e.info.lsn)
		buf = appendBytes(appendBytes(buf, e.info.recordKey), e.info.fieldValues)
	}
	if len(e.tenantIDs) > 0 {
		buf[start] |= hasTenants
		buf = binary.AppendVarint(buf, int64(len(e.tenantIDs)))
		for _, id := range e.tenantIDs {
			buf = append(buf, id[:]...)
		}
	}
	if e.hasRow {
		buf[start] |= hasRow
		buf = binary.LittleEndian.AppendUint64(buf, uint64(e.row.Time))
		buf = binary.LittleEndian.AppendUint64(buf, uint64(e.row.Origin))
		buf = binary.LittleEndian.AppendUint64(buf, uint64(e.version))
		buf = e.row.AppendInputs(appendBytes(buf, e.key), s.inputs)
	}
	if buf[start] == 0 {
		return buf[:start]
	}
	return buf
}

// reader takes an encoded entry apart.
type reader []byte

func (r *reader) readVarint() int64 {
	n, next := stored.Varint(*r, 0)
	*r = (*r)[next:]
	return n
}

func (r *reader) readWord() int64 { return int64(binary.LittleEndian.Uint64(r.read(8))) }

// read returns nil for a length of zero.
func (r *reader) read(length int64) []byte {
	if length == 0 {
		return nil
	}
	data := (*r)[:length:length]
	*r = (*r)[length:]
	return data
}

// decode keeps e.id, and points into encoded.
func (s *entryStore) decode(e *entry, encoded []byte) {
	inputs := e.row.Inputs
	if inputs == nil {
		inputs = make([]value.Word, len(s.inputs))
	}
	*e = entry{id: e.id, row: accumulator.Event{Inputs: inputs}}
	if len(encoded) == 0 {
		return
	}
	flags, r := encoded[0], reader(encoded[1:])
	if flags&hasRemoval != 0 {
		e.tombstoneVersion, e.tombstoneTime = r.readVarint(), r.readVarint()
	}
	if flags&hasExpiry != 0 {
		e.expirySequence = r.readVarint()
	}
	if flags&hasInfo != 0 {
		e.info = &rowInfo{r.readVarint(), r.readVarint(), r.read(r.readVarint()), r.read(r.readVarint())}
	}
	if flags&hasTenants != 0 {
		for range r.readVarint() {
			e.tenantIDs = append(e.tenantIDs, rowID(r.read(idBytes)))
		}
	}
	if e.hasRow = flags&hasRow != 0; e.hasRow {
		e.row.Time, e.row.Origin, e.version = r.readWord(), r.readWord(), r.readWord()
		e.key = r.read(r.readVarint())
		e.row.ReadInputs(r, s.inputs)
	}
}

// setRow keeps key and row.Texts.
func (e *entry) setRow(key []byte, row *accumulator.Event, version exchange.RowVersion) {
	copy(e.row.Inputs, row.Inputs)
	e.row.Time, e.row.Origin, e.row.Texts = row.Time, row.Origin, row.Texts
	e.hasRow, e.key, e.version, e.isChanged = true, key, version, true
}
