package cartography

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/capped"
	"github.com/cofferdam/cofferdam/internal/plaintext"
)

var (
	colour = regexp.MustCompile(`\x1b\[[0-9;]*m`)
	// listedFlag begins a line of the help. One that a description only mentions is further in.
	listedFlag = regexp.MustCompile(`(?m)^[\s│|*]{0,6}(?:-\w,\s+)?(--[a-z0-9-]+)`)
)

// CheckContract compares the registry with the installed program's --help, and
// names each flag of an enabled module that it lacks. It is given no credential.
func (r *Runner) CheckContract(ctx context.Context) error {
	env, help := r.basicEnv(), &capped.Tail{Limit: 4 << 20}
	// A narrow table would cut the long flags short.
	env["COLUMNS"], env["TERMINAL_WIDTH"] = "400", "400"
	if _, err := r.execute(ctx, []string{r.opts.Program, "--help"}, env, help); err != nil {
		return fmt.Errorf("%s --help: %w %s", r.opts.Program, err, plaintext.Cut(plaintext.Clean(help.String()), 1000))
	}
	var listed []string
	for _, match := range listedFlag.FindAllStringSubmatch(colour.ReplaceAllString(help.String(), ""), -1) {
		listed = append(listed, match[1])
	}
	var faults []error
	expect := func(user string, flags ...string) {
		if flags = slices.DeleteFunc(flags, func(flag string) bool { return slices.Contains(listed, flag) }); len(flags) > 0 {
			faults = append(faults, fmt.Errorf("%s needs %s, which %s lacks", user, strings.Join(flags, ", "), r.opts.Program))
		}
	}
	expect("every module", "--neo4j-uri", "--neo4j-user", "--neo4j-password-env-var", "--neo4j-database", "--selected-modules")
	for _, module := range Modules() {
		var flags []string
		for _, i := range registry[module] {
			if flag, _, _ := strings.Cut(i.argument, "="); flag != "" {
				flags = append(flags, flag)
			} else if i.name != "" {
				flags = append(flags, i.flag())
			}
		}
		if r.opts.Check(Run{Module: module}) == nil {
			expect(module, flags...)
		}
	}
	return errors.Join(faults...)
}
