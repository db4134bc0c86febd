package golang

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
)

// keepStyle undoes the go command's reformatting of a go.mod. If only versions
// differ, only their bytes change.
func keepStyle(name string, original, upgraded []byte) ([]byte, error) {
	was, wasErr := modfile.Parse(name, original, nil)
	now, nowErr := parseText(name, upgraded)
	f, err := modfile.Parse(name, upgraded, nil)
	if err = cmp.Or(wasErr, nowErr, err); err != nil {
		return nil, err
	}
	if was.Go == nil && now.goVersion == impliedGo {
		f.DropGoStmt()
		now.goVersion = ""
	}
	spliced := original
	lines := map[*modfile.Line]string{}
	for _, r := range was.Require {
		lines[r.Syntax] = cmp.Or(now.requires[r.Mod.Path], r.Mod.Version)
	}
	for _, r := range was.Replace {
		if source := now.source(r.Old); source.Version != "" {
			lines[r.Syntax] = source.Version
		}
	}
	for _, line := range slices.SortedFunc(maps.Keys(lines), func(a, b *modfile.Line) int { return b.End.Byte - a.End.Byte }) {
		spliced = setLastToken(spliced, line, lines[line])
	}
	spliced = setGoVersion(spliced, now.goVersion)
	// A raised go line can make the toolchain line needless, and then it has to go.
	toolchainDropped := was.Toolchain != nil && f.Toolchain == nil
	if result, err := parseText(name, spliced); err == nil && maps.Equal(result.requires, now.requires) && result.goVersion == now.goVersion && !toolchainDropped {
		return spliced, nil
	}
	// Go before 1.25 records its own version here whenever it raises the go line.
	if was.Toolchain == nil {
		f.DropToolchainStmt()
	} else if f.Toolchain != nil {
		_ = f.AddToolchainStmt(was.Toolchain.Name)
	}
	f.Cleanup()
	return keepLineEndings(original, modfile.Format(f.Syntax)), nil
}

// impliedGo is the language version of a go.mod that states none.
const impliedGo = "1.16"

// stateGo spells out a missing go line. The go command would put in its own
// version, and so change the language of the module.
func stateGo(text []byte) []byte {
	if goLine.Match(text) {
		return text
	}
	return slices.Concat(text, []byte("\ngo "+impliedGo+"\n"))
}

// setLastToken replaces the version that ends a require or replace line.
func setLastToken(text []byte, line *modfile.Line, version string) []byte {
	old := []byte(line.Token[len(line.Token)-1])
	at := bytes.LastIndex(text[line.Start.Byte:line.End.Byte], old)
	if at < 0 || string(old) == version {
		return text
	}
	at += line.Start.Byte
	return slices.Concat(text[:at], []byte(version), text[at+len(old):])
}

var goLine = regexp.MustCompile(`(?m)^([ \t]*go[ \t]+)[0-9][^\s/]*`)

func setGoVersion(text []byte, version string) []byte {
	return goLine.ReplaceAll(text, []byte("${1}"+version))
}

func keepLineEndings(original, text []byte) []byte {
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	if bytes.Contains(original, []byte("\r\n")) {
		return bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	}
	return text
}

// raiseReplacement sets the version that old is replaced with.
func raiseReplacement(name string, text []byte, old module.Version, version string) ([]byte, error) {
	m, err := parseText(name, text)
	if err != nil {
		return nil, err
	}
	for _, r := range m.replaces {
		if r.Old == old {
			return setLastToken(text, r.Syntax, version), nil
		}
	}
	return nil, fmt.Errorf("%s does not replace %s", name, old)
}

// setReplacements adds replace directives to a go.mod, or takes them out again.
func setReplacements(text []byte, replacements map[string]module.Version, present bool) ([]byte, error) {
	f, err := modfile.Parse("go.mod", text, nil)
	if err != nil {
		return nil, err
	}
	for path, source := range replacements {
		if present {
			_ = f.AddReplace(path, "", source.Path, source.Version)
		} else {
			_ = f.DropReplace(path, "")
		}
	}
	f.Cleanup()
	return f.Format()
}
