package findings

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/cofferdam/cofferdam/internal/plaintext"
)

const maxReport = 512 << 20

// jsonStart is not that of a title such as "[Draft] Findings".
var jsonStart = regexp.MustCompile(`^(\{|\[(\s*null|[^\pL]|$))`)

// Report is what a scanner found.
type Report struct {
	Findings []Finding
	// LeftOut is what no upgrade of a dependency should answer.
	LeftOut []LeftOut
}

// LeftOut is a finding that was not taken, and why.
type LeftOut struct {
	Package  string `json:"package"`
	Advisory string `json:"advisory,omitempty"`
	Reason   string `json:"reason"`
}

// Read reads a report of up to 512 MiB, in any of these forms: rows as JSON, JSON Lines or CSV;
// Dependabot's alerts; or the JSON of OSV-Scanner, Trivy, Grype, govulncheck or npm audit.
//
// If some rows are bad, Read returns the others, cleaned, and an error that
// gives the position and the reason of each bad one.
func Read(r io.Reader) (Report, error) {
	data, err := plaintext.Read(r, maxReport)
	if err != nil {
		return Report{}, err
	}
	c := &collector{}
	switch content := bytes.TrimSpace(data); {
	case len(content) == 0:
		err = errors.New("it is empty; a report with no findings is []")
	case jsonStart.Match(content):
		err = c.readJSON(data)
	default:
		err = c.readCSV(data)
	}
	if err != nil {
		return Report{}, err
	}
	return c.finish()
}

func (c *collector) readJSON(data []byte) error {
	lines, rows := lineCounter{data: data}, 0
	var take func(value gjson.Result, start int64) error
	take = func(value gjson.Result, start int64) (err error) {
		if value.IsArray() {
			value.ForEach(func(_, item gjson.Result) bool {
				err = take(item, start)
				return err == nil
			})
			return err
		}
		rows++
		c.position = fmt.Sprintf("row %d (line %d)", rows, lines.at(start+int64(value.Index)))
		return c.readValue(value)
	}
	// One value after another is JSON Lines, govulncheck's stream, or the pages of an API.
	for decoder := json.NewDecoder(bytes.NewReader(data)); ; {
		var size length
		before := decoder.InputOffset()
		if err := decoder.Decode(&size); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			// A decoder does not say where in the whole its error is.
			at := int64(len(data))
			if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data[before:], new(length))); ok {
				at = before + max(syntax.Offset-1, 0)
			}
			return fmt.Errorf("line %d is not valid JSON: %w", lines.at(at), err)
		}
		start := decoder.InputOffset() - int64(size)
		if err := take(gjson.ParseBytes(data[start:decoder.InputOffset()]), start); err != nil {
			return err
		}
	}
}

// length is that of a JSON value.
type length int

func (l *length) UnmarshalJSON(text []byte) error {
	*l = length(len(text))
	return nil
}

// readValue tells the formats apart by their keys.
func (c *collector) readValue(value gjson.Result) error {
	keys := value.Map()
	has := func(key string) bool { return keys[key].Exists() }
	switch {
	case has("security_advisory"):
		c.dependabot(keys)
	case has("ecosystem"):
		c.row(decodeRow([]byte(value.Raw)))
	case has("SchemaVersion") && (has("Results") || has("ArtifactName")):
		c.trivy(keys["Results"])
	case has("matches"):
		c.grype(keys)
	case has("auditReportVersion"), has("advisories") && has("metadata"):
		c.npmAudit(keys)
	case has("results") && (has("experimental_config") || isEmpty(keys["results"]) && len(keys) == 1 || keys["results"].Get("0.source").Exists()):
		c.osvScanner(keys["results"])
	case keys["config"].Get("protocol_version").Exists():
		c.goRecords = map[string]gjson.Result{}
	case c.goRecords != nil:
		c.govulncheck(keys)
	case has("error") || has("message") && len(keys) <= 6:
		return fmt.Errorf("it is no report, but an error: %.300q", keys["message"].Str+keys["error"].Get("summary").Str+keys["error"].Str)
	default:
		c.row(decodeRow([]byte(value.Raw)))
	}
	return nil
}

func isEmpty(list gjson.Result) bool {
	return list.Type == gjson.Null || list.IsArray() && list.Get("#").Int() == 0
}

func decodeRow(raw json.RawMessage) (Finding, error) {
	var row struct {
		Finding
		Details json.RawMessage `json:"details"`
	}
	err := json.Unmarshal(raw, &row)
	if err == nil && row.Package == "" && bytes.HasPrefix(row.Details, []byte("{")) {
		err = json.Unmarshal(row.Details, &row.Finding)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Type.Kind() != reflect.String {
			return Finding{}, fmt.Errorf("it is a JSON %s, not an object", wrong.Value)
		}
		return Finding{}, fmt.Errorf("%s is a JSON %s, not a string", strings.TrimPrefix(wrong.Field, "Finding."), wrong.Value)
	}
	if err == nil && row.Finding == (Finding{}) {
		err = errors.New("it has none of the keys of a finding, such as ecosystem and package, and is not from " + scanners)
	}
	return row.Finding, err
}

const scanners = "Dependabot, OSV-Scanner, Trivy, Grype, govulncheck or npm audit"

// lineCounter turns rising offsets into line numbers.
type lineCounter struct {
	data   []byte
	offset int64
	line   int
}

func (c *lineCounter) at(offset int64) int {
	offset = min(max(offset, c.offset), int64(len(c.data)))
	c.line += bytes.Count(c.data[c.offset:offset], []byte("\n"))
	c.offset = offset
	return c.line + 1
}
