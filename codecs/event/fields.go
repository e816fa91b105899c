package event

import (
	"slices"
	"strconv"
	"strings"
)

// Fields is the set of paths that a pipeline reads. Each gets a slot in Scanner.Values.
type Fields struct {
	root  field
	slots int
}

type field struct {
	name     string
	index    int // the name as an array index, or -1
	slot     int // -1 if only its children are requested
	children []*field
}

// maxSplitNames bounds the spellings of a path, which double with each name.
const maxSplitNames = 8

// Slot returns the slot of a path such as ["after", "region"], adding it if it is new.
func (f *Fields) Slot(path []string) int {
	leaf := f.root.descendant(path)
	if leaf.slot < 0 {
		leaf.slot = f.slots
		f.slots++
	}
	f.Alias(path, leaf.slot)
	return leaf.slot
}

// Len returns the number of slots.
func (f *Fields) Len() int { return f.slots }

// Alias makes a path fill a slot that another has, unless it has one of its own.
// An event may spell any run of the path's names as one name with dots: a CSV column and another pipeline's key
// join them all, and OpenTelemetry has {"attributes":{"service.name":…}}.
func (f *Fields) Alias(path []string, slot int) { f.root.alias(path, slot) }

func (f *field) alias(path []string, slot int) {
	if len(path) == 0 && f.slot < 0 {
		f.slot = slot
	}
	for count := 1; count <= len(path); count++ {
		if count == 1 || count == len(path) || len(path) <= maxSplitNames {
			f.child(strings.Join(path[:count], ".")).alias(path[count:], slot)
		}
	}
}

func (f *field) descendant(path []string) *field {
	for _, name := range path {
		f = f.child(name)
	}
	return f
}

// RowSlot is Slot for a field of a row. In a Debezium event, that lies under `after`, which the path may say or
// leave out. With orBefore, it may also come from `before`, as the id of a deleted row does.
func (f *Fields) RowSlot(path []string, debezium, orBefore bool) int {
	if !debezium {
		return f.Slot(path)
	}
	path = EnvelopePath(path)
	slot := f.Slot(path)
	f.Alias(append([]string{"payload"}, path...), slot)
	if orBefore {
		f.Alias(append([]string{"before"}, path[1:]...), slot)
		f.Alias(append([]string{"payload", "before"}, path[1:]...), slot)
	}
	return slot
}

// EnvelopePath returns the path of a field within a Debezium envelope.
func EnvelopePath(path []string) []string {
	isEnvelope := func(path []string) bool {
		return path[0] == "ts_ms" || (len(path) > 1 && slices.Contains([]string{"after", "before", "source"}, path[0]))
	}
	if len(path) > 1 && path[0] == "payload" && (path[1] == "after" || path[1] == "before") {
		path = path[1:]
	}
	if isEnvelope(path) {
		return path
	}
	return append([]string{"after"}, path...)
}

// SameName reports whether two names differ at most in letter case, or in a space or '-' for '_'.
func SameName(a, b string) bool { return len(a) == len(b) && alike(a, b) }

func (f *field) child(name string) *field {
	if i := slices.IndexFunc(f.children, func(c *field) bool { return c.name == name }); i >= 0 {
		return f.children[i]
	}
	index, err := strconv.Atoi(name)
	if err != nil {
		index = -1
	}
	child := &field{name: name, index: index, slot: -1}
	f.children = append(f.children, child)
	return child
}

// find returns the child with this name, or else one whose name is alike.
func (f *field) find(name string) (found *field, exact bool) {
	if f == nil {
		return nil, false
	}
	for _, child := range f.children {
		if SameName(child.name, name) {
			if child.name == name {
				return child, true
			}
			found = child
		}
	}
	return found, false
}

func (f *field) element(index int) *field {
	if f != nil {
		for _, child := range f.children {
			if child.index == index {
				return child
			}
		}
	}
	return nil
}

// alike compares names of one length as people do: "Order ID" is order_id.
func alike(a, b string) bool {
	for i := range len(a) {
		if a[i] != b[i] && folded[a[i]] != folded[b[i]] {
			return false
		}
	}
	return true
}

var folded = func() (table [256]byte) {
	for c := range table {
		switch {
		case c >= 'A' && c <= 'Z':
			table[c] = byte(c) + 'a' - 'A'
		case c == ' ' || c == '-':
			table[c] = '_'
		default:
			table[c] = byte(c)
		}
	}
	return table
}()
