package npm

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"
)

// mapping is a YAML map. The library's own takes quadratic time to look for a key that is there twice.
type mapping[T any] map[string]T

func (m *mapping[T]) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d is not keys with values", node.Line)
	}
	*m = mapping[T]{}
	for pair := range slices.Chunk(node.Content, 2) {
		var value T
		if _, twice := (*m)[pair[0].Value]; twice || pair[0].Kind != yaml.ScalarNode || pair[0].Value == "<<" {
			return fmt.Errorf("line %d repeats a key, or merges others", pair[0].Line)
		} else if err := pair[1].Decode(&value); err != nil {
			return err
		}
		(*m)[pair[0].Value] = value
	}
	return nil
}

var plainYAML = regexp.MustCompile(`^[\w^~][\w.^~@>/+-]*$`)

func spellYAML(text string, style yaml.Style) string {
	if style == yaml.DoubleQuotedStyle {
		return quote(text)
	} else if style == 0 && plainYAML.MatchString(text) && strings.Count(text, ".") != 1 {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", "''") + "'"
}

// editYAML changes only the bytes of a value, or adds a key to a map at the top.
func editYAML(text string, e edit) (string, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return "", err
	}
	at, depth, value := &yaml.Node{}, 0, gjson.Parse(e.value).Str
	if len(document.Content) > 0 {
		at = document.Content[0]
	}
	for ; depth < len(e.path); depth++ {
		i := slices.IndexFunc(at.Content, func(key *yaml.Node) bool { return key.Value == e.path[depth] && slices.Index(at.Content, key)%2 == 0 })
		if i < 0 {
			break
		}
		at = at.Content[i+1]
	}
	lines, newline := strings.SplitAfter(text, "\n"), "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	added := spellYAML(e.path[len(e.path)-1], 0) + ": " + spellYAML(value, 0) + newline
	switch {
	case depth == len(e.path) && at.Kind == yaml.ScalarNode:
		line := []rune(lines[at.Line-1])
		lines[at.Line-1] = string(line[:at.Column-1]) + strings.Replace(string(line[at.Column-1:]), asWritten(at), spellYAML(value, at.Style), 1)
	case len(e.path) != 2 || at.Style == yaml.FlowStyle || depth == 1 && len(at.Content) == 0:
		return "", errors.New("write its maps with a key on each line")
	case depth == 1:
		lines = slices.Insert(lines, at.Content[0].Line-1, strings.Repeat(" ", at.Content[0].Column-1)+added)
	default:
		return strings.TrimLeft(strings.TrimRight(text, "\r\n")+newline+newline, "\r\n") + e.path[0] + ":" + newline + "  " + added, nil
	}
	return strings.Join(lines, ""), nil
}

func asWritten(scalar *yaml.Node) string {
	if scalar.Style == 0 {
		return scalar.Value
	}
	return spellYAML(scalar.Value, scalar.Style)
}
