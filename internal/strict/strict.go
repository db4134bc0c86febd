// Package strict reads YAML into structs, and reports every fault with its line.
//
// Fields go by their json tags. `required:"true"` wants one that is not empty,
// `min` and `max` bound whole numbers, and `oneof` lists the words that a string
// may be. On a list, the last three apply to its items. `others:"ignored"` lets
// a struct have keys that it does not know. No value changes its type to fit.
package strict

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/cofferdam/cofferdam/internal/plaintext"
)

const (
	maxFile = 1 << 20
	// maxValues and maxDepth bound what aliases can expand to.
	maxValues = 200_000
	maxDepth  = 50
	maxFaults = 200
)

// File is a parsed file, and the faults found in it so far.
type File struct {
	// Documents are its top values.
	Documents []Node

	name   string
	faults []fault
}

type fault struct {
	line int
	text string
}

// Node is a value in a [File]. One that is absent or null has the line of what should hold it.
type Node struct {
	file  *File
	value *yaml.Node
	name  string
	line  int
	// without are keys to pass over, and with are members to add.
	without []string
	with    []Node
}

// Read parses up to 1 MiB of YAML, or of JSON. A file that cannot be parsed has a fault, and no documents.
func Read(name string, r io.Reader) *File {
	f := &File{name: name}
	data, err := plaintext.Read(r, maxFile)
	budget := maxValues
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); err == nil; {
		var document yaml.Node
		if err = decoder.Decode(&document); err == nil && !fits(&document, 0, &budget) {
			err = fmt.Errorf("it is nested deeper than %d levels, or has more than %d values", maxDepth, maxValues)
		} else if err == nil {
			f.Documents = append(f.Documents, f.node(document.Content[0], "the file"))
		}
	}
	if !errors.Is(err, io.EOF) {
		problem := fault{text: strings.TrimPrefix(err.Error(), "yaml: ")}
		if n, _ := fmt.Sscanf(problem.text, "line %d:", &problem.line); n == 1 {
			_, problem.text, _ = strings.Cut(problem.text, ": ")
		}
		problem.text = strings.Replace(problem.text, "any token", "any token, such as a tab in the indentation, a backtick or an @", 1)
		f.Documents, f.faults = nil, []fault{problem}
	}
	return f
}

func fits(n *yaml.Node, depth int, budget *int) bool {
	*budget--
	return depth <= maxDepth && *budget >= 0 && (n.Alias == nil || fits(n.Alias, depth+1, budget)) &&
		!slices.ContainsFunc(n.Content, func(child *yaml.Node) bool { return !fits(child, depth+1, budget) })
}

func (f *File) node(value *yaml.Node, name string) Node {
	n := Node{file: f, value: cmp.Or(value.Alias, value), name: name, line: value.Line}
	if n.value.ShortTag() == "!!null" {
		n.value = nil
	}
	return n
}

// Faults returns how many have been found.
func (f *File) Faults() int { return len(f.faults) }

// Fail records a fault of the file as a whole.
func (f *File) Fail(text string) { f.faults = append(f.faults, fault{text: text}) }

// Err returns the faults, in the order of their lines, each as "name:line: text".
func (f *File) Err() error {
	var errs []error
	seen := map[fault]bool{}
	for _, problem := range slices.SortedStableFunc(slices.Values(f.faults), func(a, b fault) int { return a.line - b.line }) {
		place := strings.TrimSuffix(fmt.Sprint(f.name, ":", problem.line), ":0")
		if !seen[problem] {
			seen[problem], errs = true, append(errs, fmt.Errorf("%s: %s", place, problem.text))
		}
	}
	if len(errs) > maxFaults {
		errs = append(errs[:maxFaults], fmt.Errorf("%s: and %d more faults", f.name, len(errs)-maxFaults))
	}
	return errors.Join(errs...)
}

// Exists reports whether the value is there, and is not null.
func (n Node) Exists() bool { return n.value != nil }

// Fail records a fault at the value's line.
func (n Node) Fail(format string, args ...any) {
	n.file.faults = append(n.file.faults, fault{n.line, fmt.Sprintf(format, args...)})
}

// Get returns a member of a mapping.
func (n Node) Get(key string) Node {
	if member, ok := n.members()[key]; ok {
		return member
	}
	return Node{file: n.file, name: key, line: n.line}
}

// Without returns a mapping less one of its members.
func (n Node) Without(key string) Node {
	n.without = append(slices.Clone(n.without), key)
	return n
}

// With returns a mapping in which a member is value, as that marshals to JSON. Its faults have the mapping's line.
func (n Node) With(key string, value any) Node {
	var parsed yaml.Node
	text, _ := json.Marshal(value)
	if err := yaml.Unmarshal(text, &parsed); err != nil {
		n.Fail("%s: %v", key, err)
		return n
	}
	var place func(*yaml.Node)
	place = func(node *yaml.Node) {
		node.Line = n.line
		for _, child := range node.Content {
			place(child)
		}
	}
	place(&parsed)
	n.with = append(slices.Clone(n.with), n.file.node(parsed.Content[0], key))
	return n
}

// Text returns a scalar as it is written.
func (n Node) Text() string { return cmp.Or(n.value, &yaml.Node{}).Value }

// IsList reports whether the value is a list.
func (n Node) IsList() bool { return n.Exists() && n.value.Kind == yaml.SequenceNode }

// Faults returns how many have been found in the value's file.
func (n Node) Faults() int { return n.file.Faults() }

// Items returns the items of a list.
func (n Node) Items() (items []Node) {
	if n.IsList() {
		for _, item := range n.value.Content {
			items = append(items, n.file.node(item, "each of "+n.name))
		}
	}
	return items
}

func (n Node) members() map[string]Node {
	members := map[string]Node{}
	if !n.Exists() || n.value.Kind != yaml.MappingNode {
		return members
	}
	var merged []Node
	for pair := range slices.Chunk(n.value.Content, 2) {
		member := n.file.node(pair[1], pair[0].Value)
		member.line = pair[0].Line
		if _, twice := members[member.name]; twice {
			member.Fail("%.60q is given twice", member.name)
		} else if pair[0].ShortTag() == "!!merge" {
			merged = append(append(merged, member), member.Items()...)
		} else {
			members[member.name] = member
		}
	}
	for _, source := range slices.Backward(merged) {
		inherited := source.members()
		maps.Copy(inherited, members)
		members = inherited
	}
	for _, key := range n.without {
		delete(members, key)
	}
	for _, member := range n.with {
		members[member.name] = member
	}
	return members
}

// Decode checks a mapping against the fields of all the structs that into
// points to, and fills them with what is valid. It returns that as JSON.
func (n Node) Decode(into ...any) json.RawMessage {
	var fields []reflect.StructField
	for _, target := range into {
		fields = append(fields, reflect.VisibleFields(reflect.TypeOf(target).Elem())...)
	}
	data, err := json.Marshal(n.object(fields, ""))
	for _, target := range into {
		err = cmp.Or(err, json.Unmarshal(data, target))
	}
	if err != nil {
		n.Fail("%s: %v", n.name, err)
	}
	return data
}

func (n Node) object(fields []reflect.StructField, rules reflect.StructTag) map[string]any {
	object, members := map[string]any{}, n.members()
	if n.Exists() && n.value.Kind != yaml.MappingNode {
		n.Fail("%s must be keys with values", n.name)
		return object
	}
	var known []string
	for _, field := range fields {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if key == "" || key == "-" {
			continue
		}
		member := n.Get(key)
		isEmpty := !member.Exists() || strings.TrimSpace(member.value.Value) == "" && len(member.value.Content) == 0
		if known = append(known, key); isEmpty && field.Tag.Get("required") != "" {
			member.Fail("%s is required, and may not be empty", key)
		} else if _, given := members[key]; member.Exists() || given && field.Type.Kind() == reflect.Bool {
			object[key] = member.convert(field.Type, field.Tag)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if !slices.Contains(known, key) && rules.Get("others") == "" {
			members[key].Fail("%.60q is not a key here; the keys are %s", key, strings.Join(known, ", "))
		}
	}
	return object
}

// convert returns the value as plain data of the shape t, or nil after a fault.
func (n Node) convert(t reflect.Type, rules reflect.StructTag) any {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	kind, anything := t.Kind(), t.Kind() == reflect.Interface || t == reflect.TypeFor[json.RawMessage]()
	switch {
	case !n.Exists() && !anything:
		n.Fail("%s may not be empty", n.name)
	case !n.Exists():
	case kind == reflect.Struct:
		return n.object(reflect.VisibleFields(t), rules)
	case n.value.Kind == yaml.SequenceNode && (anything || kind == reflect.Slice):
		list := []any{}
		for _, item := range n.Items() {
			list = append(list, item.convert(within(t, anything), rules))
		}
		return list
	case n.value.Kind == yaml.MappingNode && (anything || kind == reflect.Map):
		object := map[string]any{}
		for key, member := range n.members() {
			object[key] = member.convert(within(t, anything), rules)
		}
		return object
	case anything:
		return n.scalar()
	case kind == reflect.Slice:
		n.Fail("%s must be a list, as in [%.40s]", n.name, n.value.Value)
	case kind == reflect.Map:
		n.Fail("%s must be keys with values", n.name)
	default:
		return n.typed(kind, rules)
	}
	return nil
}

func within(t reflect.Type, anything bool) reflect.Type {
	if anything {
		return t
	}
	return t.Elem()
}

// scalar reads digits as decimal, so that "minute: 08" is eight, and leaves dates as text.
func (n Node) scalar() (value any) {
	tag := n.value.ShortTag()
	if whole, err := strconv.ParseInt(n.value.Value, 10, 64); err == nil && tag != "!!str" {
		return whole
	} else if tag != "!!str" && tag != "!!timestamp" && n.value.Decode(&value) == nil {
		return value
	}
	return n.value.Value
}

func (n Node) typed(kind reflect.Kind, rules reflect.StructTag) any {
	value := n.scalar()
	text, isText := value.(string)
	whole, isWhole := value.(int64)
	_, isFloat := value.(float64)
	least, errLeast := strconv.ParseInt(rules.Get("min"), 10, 64)
	most, errMost := strconv.ParseInt(rules.Get("max"), 10, 64)
	var on bool
	switch choices := strings.Fields(rules.Get("oneof")); {
	case kind == reflect.String && n.value.Kind != yaml.ScalarNode:
		n.Fail("%s must be text", n.name)
	case kind == reflect.String && !isText:
		n.Fail("%s must be text; put %.40s in quotes", n.name, n.value.Value)
	case kind == reflect.String && slices.Contains(choices, strings.ToLower(text)):
		return strings.ToLower(text)
	case kind == reflect.String && len(choices) > 0 && !slices.Contains(choices, text):
		n.Fail("%s is %.40q, and must be one of %s", n.name, text, strings.Join(choices, ", "))
	case kind == reflect.String:
		return text
	case kind == reflect.Bool && (n.value.Style != 0 || n.value.Decode(&on) != nil):
		n.Fail("%s must be true or false, without quotes", n.name)
	case kind == reflect.Bool:
		return on
	case kind == reflect.Float64 && isFloat:
		return value
	case !isWhole:
		n.Fail("%s must be a whole number, without quotes", n.name)
	case errLeast == nil && whole < least:
		n.Fail("%s is %d, and must be at least %d", n.name, whole, least)
	case errMost == nil && whole > most:
		n.Fail("%s is %d, and must be at most %d", n.name, whole, most)
	default:
		return whole
	}
	return nil
}
