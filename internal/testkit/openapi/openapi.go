// Package openapi holds githubtest's replies, and the requests made of it, to
// GitHub's published description, so that the two cannot drift into agreeing
// with each other.
package openapi

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

const version = "24.0.0"

// description is fetched with npm on first use, and kept in the user's cache.
var description = sync.OnceValues(func() (*openapi3.T, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	const fetch = `test -s "$1" && exit
mkdir -p "${1%/*}"; scratch=$(mktemp -d "$1.XXXXXX"); trap 'rm -rf "$scratch"' EXIT; cd "$scratch"
tar -xzf "$(npm pack --silent --ignore-scripts "@octokit/openapi@$2")" package/generated/api.github.com.json
mv package/generated/api.github.com.json "$1"`
	file := filepath.Join(cache, "cofferdam-test", "github-openapi-"+version+".json")
	if out, err := exec.CommandContext(context.Background(), "sh", "-ec", fetch, "sh", file, version).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("fetching GitHub's description: %w\n%s", err, out)
	}
	return openapi3.NewLoader().LoadFromFile(file)
})

// NewServer is [githubtest.New], with every call checked when the test ends.
func NewServer(t testing.TB) *githubtest.Server {
	t.Helper()
	testkit.Need(t, "git", "npm")
	server := githubtest.New(t)
	t.Cleanup(func() {
		for _, call := range server.Calls() {
			if err := Check(call); err != nil {
				t.Fatalf("%s %s: %.400v", call.Method, call.URL, err)
			}
		}
	})
	return server
}

// Check reports how a call differs from the description.
func Check(call githubtest.Call) error {
	if call.Route == "git" || call.Route == "storage" {
		return nil
	}
	spec, err := description()
	if err != nil {
		return err
	}
	path := spec.Paths.Value(call.Route)
	if path == nil || path.GetOperation(call.Method) == nil {
		return fmt.Errorf("GitHub has no %s %s", call.Method, call.Route)
	}
	operation := path.GetOperation(call.Method)
	if err := checkRequest(operation, call); err != nil {
		return fmt.Errorf("the request: %w", err)
	}
	// The description leaves out most errors and redirects.
	if call.Status >= http.StatusMultipleChoices {
		return nil
	}
	response := operation.Responses.Status(call.Status)
	if response == nil {
		return fmt.Errorf("GitHub never answers %d", call.Status)
	}
	if content := response.Value.Content.Get("application/json"); content != nil {
		if err := checkJSON(content.Schema.Value, call.Reply); err != nil {
			return fmt.Errorf("the reply: %w", err)
		}
	}
	return nil
}

func checkRequest(operation *openapi3.Operation, call githubtest.Call) error {
	u, err := url.Parse(call.URL)
	if err != nil {
		return err
	}
	for name, values := range u.Query() {
		parameter := operation.Parameters.GetByInAndName("query", name)
		if parameter == nil {
			return fmt.Errorf("there is no parameter %q", name)
		}
		var value any = values[0]
		if n, err := strconv.ParseFloat(values[0], 64); err == nil && parameter.Schema.Value.Type.Is("integer") {
			value = n
		}
		if err := parameter.Schema.Value.VisitJSON(value); err != nil {
			return err
		}
	}
	if len(call.Body) == 0 {
		return nil
	}
	schema := operation.RequestBody.Value.Content.Get("application/json").Schema.Value
	// The schemas allow unknown keys, which GitHub would silently ignore.
	var keys map[string]json.RawMessage
	_ = json.Unmarshal(call.Body, &keys)
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if schema.Properties[key] == nil && !slices.ContainsFunc(schema.OneOf, func(form *openapi3.SchemaRef) bool { return form.Value.Properties[key] != nil }) {
			return fmt.Errorf("there is no key %q", key)
		}
	}
	return checkJSON(schema, call.Body)
}

func checkJSON(schema *openapi3.Schema, text []byte) error {
	var value any
	if err := json.Unmarshal(text, &value); err != nil {
		return err
	}
	return schema.VisitJSON(value)
}
