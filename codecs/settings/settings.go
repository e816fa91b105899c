// Package settings reads a YAML file of settings, and gathers its faults, each with its line.
package settings

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most bytes in a file.
const MaxSize = 1 << 20

type document struct {
	name    string
	anchors map[string]ast.Node
	faults  []fault
}

type fault struct {
	line int
	text string
}

// Node is one setting, which may be absent. Reading it as the wrong kind notes a fault and gives a zero value.
type Node struct {
	doc  *document
	path []string
	line int
	yaml ast.Node
}

// Parse returns the file's top level.
func Parse(name string, text []byte) (Node, error) {
	if len(text) > MaxSize {
		return Node{}, fmt.Errorf("%s is larger than the limit of %d bytes", name, MaxSize)
	}
	text, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), text) // it has no faults of its own
	lineOf := func(at int) int { return 1 + bytes.Count(text[:at], []byte{'\n'}) }
	if !utf8.Valid(text) { // a name in a formula would then match no event
		return Node{}, fmt.Errorf("%s line %d: the text is not UTF-8: save the file with that encoding", name, lineOf(bytes.IndexRune(text, utf8.RuneError)))
	}
	file, err := parser.ParseBytes(text, 0)
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		hint := ""
		if at := bytes.IndexRune(text, '\u00a0'); at >= 0 {
			hint = fmt.Sprintf("; line %d has a no-break space, which YAML does not take for a space", lineOf(at))
		} else if strings.Contains(syntax.GetMessage(), "'\t'") {
			hint = "; indent with spaces, since YAML takes no tabs"
		}
		return Node{}, fmt.Errorf("%s line %d: %s%s", name, syntax.GetToken().Position.Line, syntax.GetMessage(), hint)
	} else if err != nil {
		return Node{}, fmt.Errorf("%s: %w", name, err)
	}
	root := Node{doc: &document{name: name, anchors: map[string]ast.Node{}}, line: 1}
	for _, doc := range file.Docs {
		if doc.Body == nil {
			continue
		}
		if root.yaml != nil {
			return Node{}, fmt.Errorf("%s line %d: the file has a second YAML document; join them", name, doc.Body.GetToken().Position.Line)
		}
		for _, anchor := range ast.Filter(ast.AnchorType, doc.Body) {
			root.doc.anchors[anchor.(*ast.AnchorNode).Name.String()] = anchor.(*ast.AnchorNode).Value
		}
		root.yaml = root.doc.resolve(doc.Body)
	}
	return root, nil
}

func (d *document) resolve(node ast.Node) ast.Node {
	switch n := node.(type) {
	case *ast.AnchorNode:
		return n.Value
	case *ast.AliasNode:
		return cmp.Or(d.anchors[n.Value.String()], node)
	}
	return node
}

// Name returns the setting's key.
func (n Node) Name() string { return n.path[len(n.path)-1] }

// Present reports whether the file has the setting.
func (n Node) Present() bool { return n.yaml != nil }

// Failf notes a fault in this setting.
func (n Node) Failf(format string, args ...any) {
	f := fault{n.line, fmt.Sprintf(format, args...)}
	if len(n.path) > 0 {
		f.text = strings.Join(n.path, ".") + ": " + f.text
	}
	if !slices.Contains(n.doc.faults, f) {
		n.doc.faults = append(n.doc.faults, f)
	}
}

// Check notes err as a fault, unless it is nil.
func (n Node) Check(err error) {
	if err != nil {
		n.Failf("%v", err)
	}
}

// Faults returns how many the whole file has so far.
func (n Node) Faults() int { return len(n.doc.faults) }

// Err returns the whole file's faults in order, or nil.
func (n Node) Err() error {
	slices.SortStableFunc(n.doc.faults, func(a, b fault) int { return a.line - b.line })
	var all []error
	for _, f := range n.doc.faults {
		all = append(all, fmt.Errorf("%s line %d: %s", n.doc.name, f.line, f.text))
	}
	return errors.Join(all...)
}

// Entries returns the settings inside this one, in the file's order.
func (n Node) Entries() []Node { return n.entries(n.yaml, 0) }

func (n Node) entries(node ast.Node, merges int) (entries []Node) {
	const mostMerges = 4 // which also ends a cycle
	mapping, ok := node.(ast.MapNode)
	if !ok || merges > mostMerges {
		if node != nil && node.Type() != ast.NullType {
			n.Failf("expected `name: value` pairs here")
		}
		return nil
	}
	var merged []Node
	for pairs := mapping.MapRange(); pairs.Next(); {
		key, value := pairs.Key(), n.doc.resolve(pairs.Value())
		if key.IsMergeKey() {
			merged = n.entries(value, merges+1)
			continue
		}
		entries = append(entries, Node{n.doc, append(slices.Clip(n.path), key.GetToken().Value), key.GetToken().Position.Line, value})
	}
	merged = slices.DeleteFunc(merged, func(m Node) bool {
		return slices.ContainsFunc(entries, func(own Node) bool { return own.Name() == m.Name() })
	})
	return append(merged, entries...)
}

// Get returns a setting inside this one. If it is absent, its faults are given this one's line.
func (n Node) Get(path ...string) Node {
	for _, name := range path {
		entries := n.Entries()
		if i := slices.IndexFunc(entries, func(e Node) bool { return e.Name() == name }); i >= 0 {
			n = entries[i]
		} else {
			n = Node{n.doc, append(slices.Clip(n.path), name), n.line, nil}
		}
	}
	return n
}

// Allow notes a fault for each key that is not one of these.
func (n Node) Allow(names ...string) {
	for _, entry := range n.Entries() {
		if name := entry.Name(); !slices.Contains(names, name) && !n.doc.blames(entry) {
			entry.path = n.path
			entry.Failf("unknown key %q; %s", name, Suggest(name, names))
		}
	}
}

func (d *document) blames(n Node) bool {
	return slices.ContainsFunc(d.faults, func(f fault) bool { return strings.HasPrefix(f.text, strings.Join(n.path, ".")+":") })
}

// Fingerprint is the same for settings that say the same, however they are laid out.
func (n Node) Fingerprint() string {
	n.doc = &document{name: n.doc.name, anchors: n.doc.anchors} // its faults are not the file's
	return n.fingerprint(0)
}

func (n Node) fingerprint(depth int) string {
	const deepest = 8 // which also ends a cycle
	var parts []string
	if _, isMap := n.yaml.(ast.MapNode); isMap && depth < deepest {
		for _, entry := range n.Entries() {
			parts = append(parts, entry.Name()+":"+entry.fingerprint(depth+1))
		}
	} else if n.Items() == nil || depth == deepest {
		return strconv.Quote(n.Text())
	}
	for _, item := range n.Items() {
		parts = append(parts, item.fingerprint(depth+1))
	}
	return "(" + strings.Join(parts, ",") + ")"
}

// Require notes a fault for each of these keys that is absent.
func (n Node) Require(names ...string) {
	for _, name := range names {
		if !n.Get(name).Present() {
			n.Failf("`%s` is missing", name)
		}
	}
}
