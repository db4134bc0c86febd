package settings

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// reader reads variables and gathers their faults. An empty one is unset.
type reader struct {
	getenv func(string) string
	faults []error
}

func (r *reader) check(name string, err error) {
	if err != nil {
		r.faults = append(r.faults, fmt.Errorf("%s: %w", name, err))
	}
}

func (r *reader) text(name string) string { return strings.TrimSpace(r.getenv(name)) }

func (r *reader) list(name string) (items []string) {
	for item := range strings.SplitSeq(r.text(name), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// count reads a limit. Zero is refused, because it looks like a way to switch one off.
func (r *reader) count(name string) int {
	text := r.text(name)
	n, err := strconv.ParseInt(text, 10, 32)
	if text != "" && (err != nil || n < 1) {
		r.check(name, fmt.Errorf("%q is not a whole number from 1 to 2147483647", text))
	}
	return int(n)
}

func (r *reader) seconds(name string) time.Duration {
	return time.Duration(r.count(name)) * time.Second
}

func (r *reader) flag(name string) bool {
	on, err := strconv.ParseBool(cmp.Or(r.text(name), "false"))
	if err != nil {
		r.check(name, fmt.Errorf("%q is neither true nor false", r.text(name)))
	}
	return on
}

// file reads the file that a variable names. The error leaves the name out, in
// case a key was pasted in its place.
func (r *reader) file(name string) []byte {
	if r.text(name) == "" {
		return nil
	}
	content, err := os.ReadFile(r.text(name))
	if err != nil {
		r.check(name, fmt.Errorf("the file cannot be read: %w", errors.Unwrap(err)))
	} else if len(content) == 0 {
		r.check(name, errors.New("the file is empty"))
	}
	return content
}

// authorities reads the certificate files that the operator's own tools are set to trust.
func (r *reader) authorities() (bundles []byte) {
	var seen []string
	for _, name := range []string{"SSL_CERT_FILE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"} {
		if !slices.Contains(seen, r.text(name)) {
			seen, bundles = append(seen, r.text(name)), slices.Concat(bundles, r.file(name), []byte("\n"))
		}
	}
	return bundles
}
