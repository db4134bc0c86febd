package npm

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// encoding/json is of no use for these files: it loses order and layout, and it
// matches keys without regard to case, which npm does not.

// member is one key of an object, and its value as written.
type member struct {
	key string
	gjson.Result
}

// object is a JSON object in its written order.
type object []member

// membersOf splits JSON text. Anything but an object has no members.
func membersOf(text string) (o object) {
	start := strings.IndexFunc(text, func(r rune) bool { return !strings.ContainsRune("\uFEFF \t\r\n", r) })
	if start < 0 || text[start] != '{' {
		return nil
	}
	gjson.Result{Type: gjson.JSON, Raw: text[start:], Index: start}.ForEach(func(key, value gjson.Result) bool {
		o = append(o, member{key.Str, value})
		return true
	})
	return o
}

// get returns a key's value; of several, the last, as JavaScript does.
func (o object) get(key string) gjson.Result {
	for _, m := range slices.Backward(o) {
		if m.key == key {
			return m.Result
		}
	}
	return gjson.Result{}
}

func (o object) object(key string) object { return membersOf(o.get(key).Raw) }

// index is get for an object that is asked often.
func (o object) index() map[string]string {
	values := make(map[string]string, len(o))
	for _, m := range o {
		values[m.key] = m.Raw
	}
	return values
}

// parseDocument checks a whole file, which may begin with a byte-order mark.
func parseDocument(text string) (object, error) {
	body := []byte(strings.TrimPrefix(text, "\uFEFF"))
	if !json.Valid(body) {
		return nil, json.Unmarshal(body, new(json.RawMessage))
	}
	if !bytes.HasPrefix(bytes.TrimSpace(body), []byte("{")) {
		return nil, errors.New("it is not a JSON object")
	}
	return membersOf(text), nil
}

func quote(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text)
	return strings.TrimSuffix(out.String(), "\n")
}

// layout is how a file breaks and indents its lines. On one line, both are empty.
type layout struct{ newline, indent string }

var firstIndent = regexp.MustCompile(`^[^{]*\{\s*?(\r?\n)([ \t]*)"`)

func layoutOf(text string) layout {
	if match := firstIndent.FindStringSubmatch(text); match != nil {
		return layout{match[1], match[2]}
	}
	return layout{}
}

func (l layout) line(depth int) string { return l.newline + strings.Repeat(l.indent, depth) }

// member spells a key and a value that is already laid out.
func (l layout) member(key, value string) string {
	if l.newline == "" {
		return quote(key) + ":" + value
	}
	return quote(key) + ": " + value
}

// object spells an object at a depth, from members that are already spelt.
func (l layout) object(depth int, members []string) string {
	if len(members) == 0 {
		return "{}"
	}
	return "{" + l.line(depth+1) + strings.Join(members, ","+l.line(depth+1)) + l.line(depth) + "}"
}

// reformat lays out valid JSON that will stand at a depth.
func (l layout) reformat(depth int, value string) string {
	var out bytes.Buffer
	if l.newline == "" {
		_ = json.Compact(&out, []byte(value))
	} else {
		_ = json.Indent(&out, []byte(value), strings.Repeat(l.indent, depth), l.indent)
	}
	return strings.ReplaceAll(out.String(), "\n", l.newline)
}

// edit sets the value at a path of keys.
type edit struct {
	path []string
	// value is JSON, laid out for its place.
	value string
}

// applyEdits changes only the bytes of the values. What is missing of a path is
// added at the end of its object. Of two edits to one path, the later wins.
func applyEdits(text string, edits []edit) string {
	return layoutOf(text).edit(text, 0, edits)
}

func (l layout) edit(text string, depth int, edits []edit) string {
	var keys []string
	byKey := map[string][]edit{}
	for _, e := range edits {
		if len(e.path) == depth {
			return edits[len(edits)-1].value
		}
		if byKey[e.path[depth]] == nil {
			keys = append(keys, e.path[depth])
		}
		byKey[e.path[depth]] = append(byKey[e.path[depth]], e)
	}
	members := membersOf(text)
	present := members.index()
	var added []string
	for _, key := range keys {
		if present[key] == "" {
			added = append(added, l.member(key, l.edit("", depth+1, byKey[key])))
		}
	}
	if len(members) == 0 {
		return l.object(depth, added)
	}

	var out strings.Builder
	at := 0
	for _, m := range members {
		out.WriteString(text[at:m.Index])
		if at = m.Index + len(m.Raw); byKey[m.key] == nil {
			out.WriteString(m.Raw)
		} else {
			out.WriteString(l.edit(m.Raw, depth+1, byKey[m.key]))
		}
	}
	for _, spelt := range added {
		out.WriteString("," + l.line(depth+1) + spelt)
	}
	return out.String() + text[at:]
}

// merge spells an object with was's keys in their order, and now's new keys
// each after the key that it follows there. pick gets each key's two values,
// either of which may be "", and returns the value to write, or "" for none.
func (l layout) merge(depth int, was, now object, pick func(key, was, now string) string) string {
	old, next := was.index(), now.index()
	following := map[string][]string{}
	var leading []string
	anchor, anchored := "", false
	for _, m := range now {
		switch {
		case old[m.key] != "":
			anchor, anchored = m.key, true
		case anchored:
			following[anchor] = append(following[anchor], m.key)
		default:
			leading = append(leading, m.key)
		}
	}
	var members []string
	write := func(keys ...string) {
		for _, key := range keys {
			if value := pick(key, old[key], next[key]); value != "" {
				members = append(members, l.member(key, value))
			}
		}
	}
	write(leading...)
	for _, m := range was {
		write(m.key)
		write(following[m.key]...)
	}
	return l.object(depth, members)
}
