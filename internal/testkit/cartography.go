package testkit

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Cartography stands in for that program, and records how it is started.
type Cartography struct {
	Program string
	// Dir is the script's working directory.
	Dir string
}

// NewCartography returns a stand-in that runs a shell script, in which $module is the selected module.
func NewCartography(t testing.TB, script string) Cartography {
	dir := t.TempDir()
	Write(t, dir, Files{"cartography": `#!/bin/sh
cd "${0%/*}"
{ tr '\0' '\n' </proc/$$/environ | sort; printf '\0'; printf '%s\n' "$@"; } >$$.new
mv $$.new "$(date +%s%N).start"
for argument; do case $argument in --selected-modules=*) module=${argument#*=} ;; esac; done
` + script})
	return Cartography{dir + "/cartography", dir}
}

// Start is the arguments and the whole environment of a process.
type Start struct{ Args, Env []string }

// Starts returns each one so far, in order.
func (c Cartography) Starts() (starts []Start) {
	names, _ := filepath.Glob(c.Dir + "/*.start")
	lines := func(text string) []string {
		return slices.Collect(strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' }))
	}
	for _, name := range names {
		text, _ := os.ReadFile(name)
		env, args, _ := strings.Cut(string(text), "\x00")
		starts = append(starts, Start{lines(args), lines(env)})
	}
	return starts
}

// Read returns a file that the script wrote, or nothing if it has not.
func (c Cartography) Read(name string) string {
	text, _ := os.ReadFile(filepath.Join(c.Dir, name))
	return string(text)
}
