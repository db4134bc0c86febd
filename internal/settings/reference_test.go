package settings

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/internal/testkit"
)

var variableName = regexp.MustCompile(`^[A-Z][A-Z0-9]*(_[A-Z0-9]+)+$`)

func TestTheReferenceListsEverySettingAndNoOther(t *testing.T) {
	// Temporal's loader and package cartography read these, and the last is a pattern.
	read := strings.Fields(`TEMPORAL_NAMESPACE CARTOGRAPHY_NEO4J_USER CARTOGRAPHY_NEO4J_PASSWORD CARTOGRAPHY_NEO4J_DATABASE
		CARTOGRAPHY_STATSD_ENABLED CARTOGRAPHY_STATSD_HOST WORKFLOW_WEBHOOK_<NAME>_URL`)
	for _, pattern := range []string{".", "*", "../../cmd/*", "../../cmd/internal/*"} {
		dirs, _ := filepath.Glob(pattern)
		for _, dir := range dirs {
			read = append(read, namesIn(t, dir)...)
		}
	}

	page, err := os.ReadFile("../../docs/configuration.md")
	testkit.Must(t, err)
	// It is part of a default.
	listed := []string{"XDG_STATE_HOME"}
	for _, firstCell := range regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(string(page), -1) {
		listed = append(listed, regexp.MustCompile("[^|`, ]+").FindAllString(firstCell, -1)...)
	}
	testkit.Equal(t, slices.Compact(slices.Sorted(slices.Values(listed))), slices.Compact(slices.Sorted(slices.Values(read))))
}

// namesIn returns the constant strings of a package that look like variables, those that are made of parts too.
func namesIn(t *testing.T, dir string) (names []string) {
	paths, _ := filepath.Glob(dir + "/*.go")
	set, info := token.NewFileSet(), &types.Info{Types: map[ast.Expr]types.TypeAndValue{}}
	var files []*ast.File
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		file, err := parser.ParseFile(set, path, nil, 0)
		testkit.Must(t, err)
		files = append(files, file)
	}
	// With no importer there are errors, but constants are worked out all the same.
	_, _ = (&types.Config{Error: func(error) {}}).Check(dir, set, files, info)
	for _, file := range files {
		ast.Inspect(file, func(node ast.Node) bool {
			expr, _ := node.(ast.Expr)
			value := info.Types[expr].Value
			if value != nil && value.Kind() == constant.String && variableName.MatchString(constant.StringVal(value)) {
				names = append(names, constant.StringVal(value))
			}
			return value == nil
		})
	}
	return names
}
