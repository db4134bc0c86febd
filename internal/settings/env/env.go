// Package env reads environment variables. A value that does not parse is a
// fault that names its variable. It stands apart from the loaders, so that a
// small binary links only what it needs.
package env

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Reader reads variables and gathers their faults. An empty one is unset.
type Reader struct {
	getenv func(string) string
	faults []error
}

// New returns a Reader of the variables that getenv has.
func New(getenv func(string) string) *Reader { return &Reader{getenv: getenv} }

// Err returns all the faults so far.
func (r *Reader) Err() error { return errors.Join(r.faults...) }

// Check records err, if it is one, as a fault of a variable.
func (r *Reader) Check(name string, err error) {
	if err != nil {
		r.faults = append(r.faults, fmt.Errorf("%s: %w", name, err))
	}
}

// Text reads a value without the space around it.
func (r *Reader) Text(name string) string { return strings.TrimSpace(r.getenv(name)) }

// Required is [Reader.Text] for a variable that must be set.
func (r *Reader) Required(name string) string {
	if r.Text(name) == "" {
		r.Check(name, errors.New("it must be set"))
	}
	return r.Text(name)
}

// Choice reads one of the choices, in any case. The first is the default.
func (r *Reader) Choice(name string, choices ...string) string {
	text := cmp.Or(strings.ToLower(r.Text(name)), choices[0])
	if !slices.Contains(choices, text) {
		r.Check(name, fmt.Errorf("%.40q is not one of %s", text, strings.Join(choices, ", ")))
		return choices[0]
	}
	return text
}

// List reads values between commas.
func (r *Reader) List(name string) (items []string) {
	for item := range strings.SplitSeq(r.Text(name), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// Count reads a limit. Zero is refused, because it looks like a way to switch one off.
func (r *Reader) Count(name string) int { return r.number(name, 1) }

// CountOrNone is [Reader.Count] where 0 means none. It returns -1 for that, because 0 means unset.
func (r *Reader) CountOrNone(name string) int {
	if n := r.number(name, 0); n != 0 || r.Text(name) == "" {
		return n
	}
	return -1
}

func (r *Reader) number(name string, least int64) int {
	text := r.Text(name)
	n, err := strconv.ParseInt(text, 10, 32)
	if text != "" && (err != nil || n < least) {
		r.Check(name, fmt.Errorf("%q is not a whole number from %d to 2147483647", text, least))
	}
	return int(n)
}

// Seconds reads a [Reader.Count] of seconds.
func (r *Reader) Seconds(name string) time.Duration {
	return time.Duration(r.Count(name)) * time.Second
}

// Dollars reads an amount above zero.
func (r *Reader) Dollars(name string) float64 {
	text := r.Text(name)
	amount, err := strconv.ParseFloat(text, 64)
	if text != "" && (err != nil || !(amount > 0) || math.IsInf(amount, 0)) {
		r.Check(name, fmt.Errorf("%q is not a number of dollars above zero, such as 2.50", text))
	}
	return amount
}

// Flag reads true or false.
func (r *Reader) Flag(name string) bool {
	on, err := strconv.ParseBool(cmp.Or(r.Text(name), "false"))
	if err != nil {
		r.Check(name, fmt.Errorf("%q is neither true nor false", r.Text(name)))
	}
	return on
}

// File reads the file that a variable names. The error leaves the name out, in
// case a key was pasted in its place.
func (r *Reader) File(name string) []byte {
	if r.Text(name) == "" {
		return nil
	}
	content, err := os.ReadFile(r.Text(name))
	if err != nil {
		r.Check(name, fmt.Errorf("the file cannot be read: %w", errors.Unwrap(err)))
	} else if len(content) == 0 {
		r.Check(name, errors.New("the file is empty"))
	}
	return content
}

// Path reads the name of a file or a directory that must exist.
func (r *Reader) Path(name string) string {
	if _, err := os.Stat(r.Text(name)); r.Text(name) != "" {
		r.Check(name, err)
	}
	return r.Text(name)
}

// Parse reads the file that a variable names, if it names one, with parse.
func Parse[T any](r *Reader, name string, parse func(io.Reader) (T, error)) (value T) {
	if content := r.File(name); len(content) > 0 {
		var err error
		value, err = parse(bytes.NewReader(content))
		r.Check(name, err)
	}
	return value
}

// Authorities reads the certificate files that the operator's own tools are set to trust.
func (r *Reader) Authorities() (bundles []byte) {
	var seen []string
	for _, name := range []string{"SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"} {
		if !slices.Contains(seen, r.Text(name)) {
			seen, bundles = append(seen, r.Text(name)), slices.Concat(bundles, r.File(name), []byte("\n"))
		}
	}
	return bundles
}
