package golang

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/semver"

	"github.com/cofferdam/cofferdam/sandbox"
)

// moduleFiles are the contents of a go.mod and its go.sum.
type moduleFiles struct{ mod, sum []byte }

// tidy completes what go get began. A module that was tidy stays so. One that
// was not gets only the additions that the upgrade calls for: its other debts
// are no part of a least change.
func (u *upgrade) tidy(ctx context.Context, m *manifest, original, got moduleFiles) (moduleFiles, error) {
	tidied, tidyErr := u.goOn(ctx, m, got, "mod", "tidy")
	if tidyErr != nil && !isExit(tidyErr) || tidyErr == nil && onlyPrunes(m, got, tidied) {
		return tidied, tidyErr
	}
	baseline, err := u.tidyOriginal(ctx, m, original)
	switch {
	case err != nil && !isExit(err):
		return got, err
	case err == nil && (tidyErr != nil || sameRequirements(m.name, original, baseline) && maps.Equal(parseSums(original.sum), parseSums(baseline.sum))):
		// If it tidied before and does not now, the upgrade broke an import.
		return tidied, tidyErr
	case tidyErr != nil || err != nil:
		// Generated or workspace-only packages keep some modules from ever tidying.
		if baseline, err = u.tidyOriginal(ctx, m, original, "-e"); err == nil {
			tidied, err = u.goOn(ctx, m, got, "mod", "tidy", "-e")
		}
		if isExit(err) {
			return got, nil
		} else if err != nil {
			return got, err
		}
	}
	return addOnly(m.name, got, baseline, tidied)
}

// tidyOriginal tidies a module as it was, beside the repository's other modules as they were.
func (u *upgrade) tidyOriginal(ctx context.Context, m *manifest, original moduleFiles, flags ...string) (moduleFiles, error) {
	args := append([]string{"mod", "tidy"}, flags...)
	if len(u.done) == 0 {
		return u.goOn(ctx, m, original, args...)
	}
	were := map[string][]byte{}
	for name := range u.done {
		were[name] = u.files[name].Data
	}
	if err := u.w.Write(ctx, were); err != nil {
		return original, err
	}
	tidied, err := u.goOn(ctx, m, original, args...)
	if restoreErr := u.w.Write(ctx, u.done); restoreErr != nil {
		return original, restoreErr
	}
	return tidied, err
}

// onlyPrunes reports whether tidying kept go get's requirements, and dropped
// no archive's checksum but those of the versions that were left behind.
func onlyPrunes(before *manifest, got, tidied moduleFiles) bool {
	after, err := parseText(before.name, tidied.mod)
	if err != nil || !sameRequirements(before.name, got, tidied) {
		return false
	}
	kept := parseSums(tidied.sum)
	for line := range parseSums(got.sum) {
		mod := subject(line)
		moved := before.requires[mod.Path] != after.requires[mod.Path]
		if !kept[line] && !moved && !strings.HasSuffix(mod.Version, "/go.mod") {
			return false
		}
	}
	return true
}

func sameRequirements(name string, a, b moduleFiles) bool {
	first, firstErr := parseText(name, a.mod)
	second, secondErr := parseText(name, b.mod)
	return firstErr == nil && secondErr == nil && maps.Equal(first.requires, second.requires) && first.goVersion == second.goVersion
}

// addOnly adds to got what tidied has and baseline lacks.
func addOnly(name string, got, baseline, tidied moduleFiles) (moduleFiles, error) {
	f, gotErr := modfile.Parse(name, got.mod, nil)
	has, hasErr := parseText(name, got.mod)
	owed, owedErr := parseText(name, baseline.mod)
	needs, needsErr := parseText(name, tidied.mod)
	if err := errors.Join(gotErr, hasErr, owedErr, needsErr); err != nil {
		return got, err
	}
	for path, version := range needs.requires {
		switch {
		case owed.requires[path] == version:
		case has.requires[path] == "":
			f.AddNewRequire(path, version, true)
		case semver.Compare(version, has.requires[path]) > 0:
			_ = f.AddRequire(path, version)
		}
	}
	f.SortBlocks()
	lines, owedLines := parseSums(got.sum), parseSums(baseline.sum)
	for line := range parseSums(tidied.sum) {
		if !owedLines[line] {
			lines[line] = true
		}
	}
	return moduleFiles{modfile.Format(f.Syntax), lines.format()}, nil
}

// goOn runs the go command on the given files, and returns what it made of them.
func (u *upgrade) goOn(ctx context.Context, m *manifest, start moduleFiles, args ...string) (moduleFiles, error) {
	if err := u.write(ctx, m, moduleFiles{u.onDisk[m.name].mod, start.sum}); err != nil {
		return start, err
	}
	const script = `cat >go.mod; "$@" >&2; cat go.mod; printf '\0'; if test -e go.sum; then cat go.sum; fi`
	var out bytes.Buffer
	cmd := u.command(m, args...)
	cmd.Args, cmd.Stdin, cmd.Data = append([]string{"sh", "-ec", script, "sh"}, cmd.Args...), bytes.NewReader(start.mod), &out
	if err := u.w.Run(ctx, cmd); err != nil {
		return start, err
	}
	mod, sum, _ := bytes.Cut(out.Bytes(), []byte{0})
	u.onDisk[m.name] = moduleFiles{mod, sum}
	return u.onDisk[m.name], nil
}

// write puts a module's files into the workspace, unless they are known to be there.
func (u *upgrade) write(ctx context.Context, m *manifest, want moduleFiles) error {
	have := u.onDisk[m.name]
	delete(u.onDisk, m.name)
	if bytes.Equal(have.mod, want.mod) && bytes.Equal(have.sum, want.sum) {
		return nil
	}
	files := map[string][]byte{m.name: want.mod}
	if len(want.sum)+len(have.sum) > 0 {
		files[sumsOf(m.name)] = want.sum
	}
	return u.w.Write(ctx, files)
}

func isExit(err error) bool {
	_, exited := errors.AsType[*sandbox.ExitError](err)
	return exited
}
