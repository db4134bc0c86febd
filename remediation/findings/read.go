package findings

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/cofferdam/cofferdam/internal/plaintext"
)

const maxReport = 128 << 20

// Read reads JSON rows: an array of them, or one after another. A row may be
// wrapped as {"details": row}. The input is at most 128 MiB.
//
// If some rows are bad, Read returns the others, cleaned, and an error that
// gives the position and the reason of each bad one.
func Read(r io.Reader) ([]Finding, error) {
	data, err := plaintext.Read(r, maxReport)
	if err != nil {
		return nil, err
	}
	content := bytes.TrimSpace(data)
	if len(content) == 0 {
		return nil, errors.New("it is empty; a report with no findings is []")
	}
	decoder, lines := json.NewDecoder(bytes.NewReader(data)), lineCounter{data: data}
	if content[0] == '[' {
		// Checked whole, because a decoder does not say where its syntax errors are.
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, &struct{}{})); ok {
			return nil, fmt.Errorf("line %d is not valid JSON: %w", lines.at(syntax.Offset-1), syntax)
		}
		_, _ = decoder.Token()
	}

	var rows []Finding
	var bad badRows
	for n := 1; content[0] != '[' || decoder.More(); n++ {
		var raw json.RawMessage
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("row %d is not valid JSON: %w", n, err)
		}
		if row, err := decodeRow(raw); err != nil {
			bad.add(fmt.Sprintf("row %d (line %d)", n, lines.at(decoder.InputOffset()-int64(len(raw)))), err)
		} else {
			rows = append(rows, row)
		}
	}
	return rows, bad.err()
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
		err = errors.New("it has none of the keys of a finding, such as ecosystem and package")
	}
	if err != nil {
		return Finding{}, err
	}
	return row.Clean()
}

// lineCounter turns rising offsets into line numbers.
type lineCounter struct {
	data   []byte
	offset int64
	line   int
}

func (c *lineCounter) at(offset int64) int {
	c.line += bytes.Count(c.data[c.offset:offset], []byte("\n"))
	c.offset = offset
	return c.line + 1
}
