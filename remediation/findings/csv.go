package findings

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

// maxTitleRows is how far down the header may be.
const maxTitleRows = 20

var (
	// lineEnd may be a lone CR, as in Excel's "CSV (Macintosh)".
	lineEnd   = regexp.MustCompile(`\r\n?`)
	camelHump = regexp.MustCompile(`([a-z])([A-Z])`)
)

func (c *collector) readCSV(data []byte) error {
	rest := lineEnd.ReplaceAll(data, []byte("\n"))
	for skipped := 0; skipped <= maxTitleRows && len(rest) > 0; skipped++ {
		line, after, _ := bytes.Cut(rest, []byte("\n"))
		for _, separator := range ",;\t|" {
			if header, _ := newTable(line[:min(len(line), 64<<10)], separator).Read(); isHeader(keysOf(header)) {
				return c.readTable(newTable(after, separator), keysOf(header), skipped+1)
			}
		}
		rest = after
	}
	return errors.New("it is neither CSV with the columns ecosystem and package, nor JSON from its first line: rows, or a report of " + scanners)
}

func newTable(data []byte, separator rune) *csv.Reader {
	table := csv.NewReader(bytes.NewReader(data))
	table.Comma, table.FieldsPerRecord, table.TrimLeadingSpace = separator, -1, separator != '\t'
	return table
}

func keysOf(cells []string) (keys []string) {
	for _, cell := range cells {
		keys = append(keys, strings.Join(strings.Fields(strings.ReplaceAll(strings.ToLower(camelHump.ReplaceAllString(cell, "$1 $2")), "-", " ")), "_"))
	}
	return keys
}

func isHeader(keys []string) bool {
	return slices.Contains(keys, "ecosystem") && slices.Contains(keys, "package")
}

func (c *collector) readTable(table *csv.Reader, header []string, linesAbove int) error {
	for i, key := range header {
		if key != "" && slices.Contains(header[:i], key) {
			return fmt.Errorf("the column %.60q is there twice", key)
		}
	}
	for n := 1; ; n++ {
		cells, err := table.Read()
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf("line %d is not valid CSV: %w", linesAbove+bad.StartLine, bad.Err)
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if strings.TrimSpace(strings.Join(cells, "")) == "" || slices.Equal(keysOf(cells), header) {
			continue
		}
		line, _ := table.FieldPos(0)
		c.position = fmt.Sprintf("row %d (line %d)", n, linesAbove+line)
		if len(cells) != len(header) && (len(cells) < len(header) || strings.Join(cells[len(header):], "") != "" || table.Comma == ',') {
			c.bad.add(c.position, fmt.Errorf("it has %d cells, and the header has %d; a range with a comma in it needs quotes", len(cells), len(header)))
			continue
		}
		row := map[string]string{}
		for i, key := range header {
			row[key] = cells[i]
		}
		text, _ := json.Marshal(row)
		c.row(decodeRow(text))
	}
}
