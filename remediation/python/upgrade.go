package python

import (
	"cmp"
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// upgrade carries moves out in a work sandbox.
type upgrade struct {
	index *index
	w     ecosystem.Workspace
	// files has the patch so far on it.
	files tree.Tree
	pkg   string
	patch tree.Patch
}

func (u *upgrade) run(ctx context.Context, moves []move) (tree.Patch, error) {
	for _, m := range moves {
		carryOut := u.inRequirements
		if kindOf(m.File) == isUVLock {
			carryOut = u.inUVLock
		}
		if err := carryOut(ctx, m); err != nil {
			return nil, err
		}
	}
	return u.patch, nil
}

func (u *upgrade) keep(patch tree.Patch) {
	maps.Copy(u.patch, patch)
	u.files = u.files.Apply(patch)
}

func (u *upgrade) keepText(name, text string) {
	u.keep(tree.Patch{name: {Mode: u.files[name].Mode, Data: []byte(text)}})
}

var requiredVersion = regexp.MustCompile(`(?m)^required-version\s*=\s*["']([^"']+)`)

// uv runs the version that the project asks for. It is installed from the index if the sandbox has none, or another.
func (u *upgrade) uv(ctx context.Context, beside, dir, stdin string, args ...string) error {
	const script = `if [ -n "$WANTED" ] || ! command -v uv >/dev/null; then
	if ! { command -v uv >/dev/null && printf 'required-version = "%s"\n' "$WANTED" >"$HOME/wanted.toml" && uv --config-file "$HOME/wanted.toml" cache dir >/dev/null 2>&1; }; then
		own=$HOME/uv-$(printf %s "$WANTED" | tr -c '[:alnum:].' _)
		[ -d "$own" ] || python3 -I -m pip install -q --disable-pip-version-check --only-binary=:all: --target "$own" "uv$WANTED" >&2
		PATH=$own/bin:$PATH
	fi
fi
exec uv --no-progress --quiet "$@" --python "$(command -v python3)"`
	p, _ := parseProject(string(u.files[path.Join(path.Dir(beside), "pyproject.toml")].Data))
	if match := requiredVersion.FindSubmatch(u.files[path.Join(path.Dir(beside), "uv.toml")].Data); match != nil {
		p.uv = string(match[1])
	}
	network, err := u.index.network(ctx, u.pkg, "pip")
	if err != nil {
		return err
	}
	env := u.index.env()
	if env["WANTED"] = p.uv; order.Valid(p.uv) {
		env["WANTED"] = "==" + p.uv
	}
	return u.w.Run(ctx, sandbox.Command{Args: append([]string{"sh", "-ec", script, "sh"}, args...), Dir: dir, Env: env, Network: network, Stdin: strings.NewReader(stdin)})
}

var compiledFor = regexp.MustCompile(`(?:with [Pp]ython |--python-version[= ])(3\.\d+)|\A(3\.\d+)`)

// least has uv find the lowest versions that go together. Each of held stays as it is, or rises within its major.
func (u *upgrade) least(ctx context.Context, m move, held []requirement, isMoving bool) (map[string]string, error) {
	const scratch = ".cofferdam.txt"
	var input strings.Builder
	for _, r := range held {
		switch e := r.entry(); {
		case r.name == u.pkg && isMoving && cmp.Or(e.Version, e.floor) == m.Version:
			r.specifier = strings.Join(append([]string{">=" + m.options[0]}, m.barred...), ",!=")
		case e.Version != "" && !strings.Contains(e.Version, "+"):
			r.specifier = ">=" + e.Version + ",<" + nextMajor(e.Version)
		case e.Version == "":
			continue // pip will pick it
		}
		input.WriteString(r.line())
	}
	args := []string{"pip", "compile", "-", "--no-config", "--no-header", "--no-annotate", "--resolution=lowest-direct", "--output-file=" + scratch}
	version := compiledFor.FindStringSubmatch(string(u.files[path.Join(path.Dir(m.File), ".python-version")].Data) + "\n" + string(u.files[m.File].Data))
	if version != nil {
		args = append(args, "--python-version="+version[1]+version[2])
	}
	if err := u.uv(ctx, m.File, "", input.String(), args...); err != nil {
		return nil, err
	}
	out, err := u.w.Read(ctx, scratch)
	chosen := map[string]string{}
	for _, r := range parseRequirements(string(out)).requirements {
		chosen[r.name] = r.entry().Version
	}
	return chosen, cmp.Or(err, u.w.Run(ctx, sandbox.Command{Args: []string{"rm", scratch}}))
}

// inRequirements changes only the bytes of the versions and hashes that have to move.
func (u *upgrade) inRequirements(ctx context.Context, m move) error {
	text := string(u.files[m.File].Data)
	listed := parseRequirements(text).requirements
	if kindOf(m.File) == isProject {
		p, _ := parseProject(text)
		listed = p.requirements
	}
	held := listed
	// Only a file of pins is one environment; a project's groups and extras may exclude each other.
	if m.entry.Version == "" || kindOf(m.File) == isProject {
		held = slices.DeleteFunc(slices.Clone(listed), func(r requirement) bool { return r.name != u.pkg })
	}
	chosen, err := u.least(ctx, m, held, true)
	if err != nil {
		return err
	}
	counts := map[string]int{}
	for _, r := range listed {
		counts[r.name]++
	}
	if text, err = u.addMissing(ctx, m, text, listed, chosen); err != nil {
		return err
	}
	if kindOf(m.File) != isProject {
		listed = parseRequirements(text).requirements
	}
	for _, r := range slices.Backward(listed) {
		e, to := r.entry(), chosen[r.name]
		if r.name == u.pkg && cmp.Or(e.Version, e.floor) == m.Version {
			// One for another platform is not resolved here.
			if !slices.ContainsFunc(m.options, func(option string) bool { return order.Compare(option, to) == 0 }) || counts[r.name] > 1 {
				to = m.options[0]
			}
		} else if r.name == u.pkg || e.Version == "" || to == "" || counts[r.name] > 1 || order.Compare(to, e.Version) <= 0 || !slices.ContainsFunc(held, func(h requirement) bool { return h.name == r.name }) {
			continue
		}
		hashes, err := u.hashes(ctx, r.name, to)
		if err != nil {
			return err
		}
		text = text[:r.start] + r.rewrite(text, raise(r.specifier, to), hashes) + text[r.end:]
		u.keep(widen(u.files, m.File, r.name, to))
	}
	// Lines with no pin had no say so far. A file that did not resolve before is not held to it.
	if kindOf(m.File) == isRequirements && slices.ContainsFunc(listed, func(r requirement) bool { return r.url == "" && r.entry().Version == "" }) {
		if err := u.resolve(ctx, m.File, text); err != nil && u.resolve(ctx, m.File, string(u.files[m.File].Data)) == nil {
			return err
		}
	}
	u.keepText(m.File, text)
	return nil
}

// resolve fails if what a file asks of the index cannot be installed together.
func (u *upgrade) resolve(ctx context.Context, name, text string) error {
	var input strings.Builder
	for _, r := range parseRequirements(text).requirements {
		if r.url == "" {
			input.WriteString(r.line())
		}
	}
	return u.uv(ctx, name, "", input.String(), "pip", "compile", "-", "--no-config")
}

func (u *upgrade) hashes(ctx context.Context, name, version string) (hashes []string, err error) {
	files, err := u.index.release(ctx, name, version)
	for _, f := range files {
		hashes = append(hashes, f.hash)
	}
	return slices.Compact(slices.Sorted(slices.Values(hashes))), err
}

// addMissing pins what the new versions need besides, if the file is meant to list everything.
func (u *upgrade) addMissing(ctx context.Context, m move, text string, listed []requirement, chosen map[string]string) (string, error) {
	missing := slices.DeleteFunc(slices.Sorted(maps.Keys(chosen)), func(name string) bool {
		return slices.ContainsFunc(listed, func(r requirement) bool { return r.name == name })
	})
	if len(missing) == 0 || len(m.Checksums) == 0 && !strings.Contains(text, "# via") {
		return text, nil
	}
	// What was needed before and left out, such as setuptools, stays out.
	before, err := u.least(ctx, m, listed, false)
	if err != nil {
		return "", err
	}
	model := listed[slices.IndexFunc(listed, func(r requirement) bool { return r.name == u.pkg })]
	layout, newline := hashList.FindStringSubmatch(text[model.start:model.end]), "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	for _, name := range slices.Backward(slices.DeleteFunc(missing, func(name string) bool { return before[name] != "" })) {
		line := name + "==" + chosen[name]
		if hashes, err := u.hashes(ctx, name, chosen[name]); err != nil {
			return "", err
		} else if layout != nil {
			line += layout[1] + strings.Join(hashes, layout[1])
		}
		if at := slices.IndexFunc(listed, func(r requirement) bool { return r.name > name && r.url == "" }); at >= 0 {
			text = text[:listed[at].start] + line + newline + text[listed[at].start:]
		} else {
			text = strings.TrimRight(text, "\r\n") + newline + line + newline
		}
		listed = parseRequirements(text).requirements
	}
	return text, nil
}

// inUVLock has uv move the package. If that moves others, which it takes to their newest, it is done again with the least of those.
func (u *upgrade) inUVLock(ctx context.Context, m move) error {
	u.keep(widen(u.files, m.File, u.pkg, m.options[0]))
	was, _ := entries(u.files, m.File)
	pins := map[string]string{u.pkg: m.options[0]}
	text, err := u.lock(ctx, m, was, pins)
	now, _, _ := parseLock(text)
	held := []requirement{{name: u.pkg, specifier: "==" + m.Version}}
	for _, e := range was {
		// If uv found no way, any package may be what holds it back.
		isGone := !slices.ContainsFunc(now, func(n entry) bool { return n.Name == e.Name && n.Version == e.Version })
		isReplaced := err != nil || slices.ContainsFunc(now, func(n entry) bool { return n.Name == e.Name })
		if isGone && isReplaced && e.FromRegistry() && countOf(was, e.Name) == 1 && e.Name != u.pkg {
			held = append(held, requirement{name: e.Name, specifier: "==" + e.Version})
		}
	}
	if len(held) > 1 {
		chosen, leastErr := u.least(ctx, m, held, true)
		if leastErr != nil {
			return cmp.Or(err, leastErr)
		}
		for _, r := range held {
			if to := chosen[r.name]; to != "" && to != r.entry().Version {
				pins[r.name] = to
				u.keep(widen(u.files, m.File, r.name, to))
			}
		}
		text, err = u.lock(ctx, m, was, pins)
	}
	if err != nil {
		return err
	}
	u.keepText(m.File, asItWasSpelt(string(u.files[m.File].Data), text))
	// Nothing that a build wrote is to join the patch.
	return u.w.Run(ctx, sandbox.Command{Args: []string{"sh", "-ec", "git reset -q --hard; git clean -qffdx"}})
}

func countOf(all []entry, name string) int {
	return len(slices.DeleteFunc(slices.Clone(all), func(e entry) bool { return e.Name != name }))
}

func (u *upgrade) lock(ctx context.Context, m move, was []entry, pins map[string]string) (string, error) {
	files := map[string][]byte{m.File: u.files[m.File].Data}
	for name, file := range u.patch {
		files[name] = file.Data
	}
	args := []string{"lock"}
	for _, name := range slices.Sorted(maps.Keys(pins)) {
		wanted := "==" + pins[name]
		// Other platforms may have other versions of it, which must stay possible.
		if countOf(was, name) > 1 {
			wanted = "!=" + m.Version
		}
		args = append(args, "--upgrade-package="+name+wanted)
	}
	// uv takes another spelling of an index's address for another index.
	if at := slices.IndexFunc(was, func(e entry) bool { return strings.TrimRight(e.Source, "/") == u.index.urls[0] }); at >= 0 {
		args = append(args, "--default-index="+was[at].Source)
	}
	if err := u.w.Write(ctx, files); err != nil {
		return "", err
	} else if err := u.uv(ctx, m.File, path.Dir(m.File), "", args...); err != nil {
		return "", err
	}
	text, err := u.w.Read(ctx, m.File)
	return string(text), err
}

var (
	revision   = regexp.MustCompile(`(?m)^revision = \d+\r?\n`)
	uploadTime = regexp.MustCompile(`, upload[-_]time = "[^"]*"`)
)

// asItWasSpelt takes back what a newer uv adds to every entry.
func asItWasSpelt(was, now string) string {
	if now = strings.ReplaceAll(now, "\r\n", "\n"); !uploadTime.MatchString(was) {
		now = uploadTime.ReplaceAllString(now, "")
	}
	if strings.Contains(was, "\r\n") {
		now = strings.ReplaceAll(now, "\n", "\r\n")
	}
	return revision.ReplaceAllLiteralString(now, revision.FindString(was))
}
