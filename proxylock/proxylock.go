// Package proxylock reads, compiles and installs the hash-locked Python
// requirements of a LiteLLM proxy.
//
// Start with [Parse], or [Compile] to make a lock. The proxy holds the real key
// to a model, so what runs there is a fixed set of files and never a resolution.
package proxylock

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/cofferdam/cofferdam/internal/plaintext"
)

const (
	maxLock   = 8 << 20
	maxFaults = 200
)

// Runtime is what a lock was resolved for. Its hashes cover the wheels of no other.
type Runtime struct {
	// Python is the major and minor version, such as "3.13".
	Python string
	// Machine is as uname -m gives it.
	Machine string
	// Platform is uv's name for the target, such as "x86_64-unknown-linux-gnu".
	Platform string
}

// String spells the runtime as a lock's header does.
func (r Runtime) String() string {
	return fmt.Sprintf("python=%s machine=%s platform=%s", r.Python, r.Machine, r.Platform)
}

// Lock is a complete set of requirements, each pinned and hashed. Only [Parse] and [Compile] make one.
type Lock struct {
	recipe Recipe
	pins   []pin
}

// Recipe is what a lock is compiled from. Its header records it.
type Recipe struct {
	// Requirements are such as "litellm[proxy]==1.96.0", with no spaces.
	Requirements []string
	Runtime      Runtime

	// maker begins the header's markers. A lock keeps its own, so that it can be shared with Seizu.
	maker string
}

type pin struct {
	// name is the package's, and requirement is the name, the version and any marker.
	name, requirement string
	hashes            []string
}

// Recipe returns what the lock was compiled from.
func (l *Lock) Recipe() Recipe {
	recipe := l.recipe
	recipe.Requirements = slices.Clone(recipe.Requirements)
	return recipe
}

// Len returns the number of packages.
func (l *Lock) Len() int { return len(l.pins) }

// String returns the lock as a requirements file. It is what pip is given, so
// nothing is installed that [Parse] did not read.
func (l *Lock) String() string {
	var text strings.Builder
	text.WriteString(l.recipe.header())
	for _, p := range l.pins {
		text.WriteString(strings.Join(append([]string{p.requirement}, p.hashes...), " \\\n    ") + "\n")
	}
	return text.String()
}

func (r Recipe) header() string {
	return fmt.Sprintf("# Made by `cofferdam proxy lock`, which locks it again from these two lines.\n# %s-proxy-input: %s\n# %[1]s-proxy-runtime: %[3]s\n\n",
		cmp.Or(r.maker, "cofferdam"), strings.Join(r.Requirements, " "), r.Runtime)
}

const nameAndExtras = `([A-Za-z0-9][\w.-]*)\s*(\[[\w.,\s-]*\])?\s*`

var (
	marker      = regexp.MustCompile(`^# (cofferdam|seizu)-proxy-(input|runtime):(.*)`)
	requirement = regexp.MustCompile(`^` + nameAndExtras + `([=<>!~]=?=?[\w.*+!-]+,?)*$`)
	pinned      = regexp.MustCompile(`^` + nameAndExtras + `===?\s*\d[\w.+!]*\s*(;[\w\s.'"=<>!~()*]+)?$`)
	hash        = regexp.MustCompile(`^(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128})$`)
	hashOption  = regexp.MustCompile(`\s--hash[=\s]\s*`)
	comment     = regexp.MustCompile(`(^|\s)#.*`)

	pythonVersion = regexp.MustCompile(`^\d+\.\d+$`)
	word          = regexp.MustCompile(`^\w[\w.-]*$`)
)

// ReadFile is [Parse] for a file. Its errors name the file.
func ReadFile(name string) (*Lock, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	lock, err := Parse(f)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid lock:\n%w", name, err)
	}
	return lock, nil
}

// Parse reads a lock of up to 8 MiB. The error names every field that the
// header lacks, and every requirement that is not pinned or has no hash.
func Parse(r io.Reader) (*Lock, error) {
	data, err := plaintext.Read(r, maxLock)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), "\n")
	lock := &Lock{recipe: readHeader(lines)}
	faults := lock.recipe.faults()
	for i := 0; i < len(lines) && len(faults) < maxFaults; i++ {
		first := i + 1
		var entry strings.Builder
		for ; i < len(lines); i++ {
			part, continues := strings.CutSuffix(strings.TrimSpace(comment.ReplaceAllString(lines[i], "")), `\`)
			if entry.WriteString(part + " "); !continues {
				break
			}
		}
		if text := strings.TrimSpace(entry.String()); text != "" {
			p, fault := readPin(text)
			if lock.pins = append(lock.pins, p); fault != "" {
				faults = append(faults, fmt.Errorf("line %d: %s", first, fault))
			}
		}
	}
	if len(faults) >= maxFaults {
		faults = append(faults, errors.New("the rest was not read"))
	} else if len(lock.pins) == 0 {
		faults = append(faults, errors.New("it holds no requirements"))
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}
	return lock, nil
}

// readHeader reads the opening run of comments. A later marker replaces an earlier one.
func readHeader(lines []string) (recipe Recipe) {
	for _, line := range lines {
		if !strings.HasPrefix(line, "#") {
			break
		}
		match := marker.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		if recipe.maker = match[1]; match[2] == "input" {
			recipe.Requirements = strings.Fields(match[3])
			continue
		}
		values := map[string]string{}
		for field := range strings.FieldsSeq(match[3]) {
			key, value, _ := strings.Cut(field, "=")
			values[key] = value
		}
		recipe.Runtime = Runtime{values["python"], values["machine"], values["platform"]}
	}
	return recipe
}

// Validate names all that the recipe lacks, or has in the wrong form.
func (r Recipe) Validate() error { return errors.Join(r.faults()...) }

func (r Recipe) faults() (faults []error) {
	if len(r.Requirements) == 0 {
		faults = append(faults, errors.New(`the header lacks requirements, as in "# cofferdam-proxy-input: litellm[proxy]==VERSION"`))
	}
	for _, text := range r.Requirements {
		if !requirement.MatchString(text) {
			faults = append(faults, fmt.Errorf("the input %.80q is not a name with extras and versions, such as litellm[proxy]==1.96.0", text))
		}
	}
	for _, field := range []struct {
		name, value, example string
		form                 *regexp.Regexp
	}{
		{"python", r.Runtime.Python, "3.13", pythonVersion},
		{"machine", r.Runtime.Machine, "x86_64", word},
		{"platform", r.Runtime.Platform, "x86_64-unknown-linux-gnu", word},
	} {
		if field.value == "" {
			faults = append(faults, fmt.Errorf(`the header lacks %s, as in "# cofferdam-proxy-runtime: %[1]s=%s"`, field.name, field.example))
		} else if !field.form.MatchString(field.value) {
			faults = append(faults, fmt.Errorf("%s %.80q is not of the form %s", field.name, field.value, field.example))
		}
	}
	return faults
}

func readPin(text string) (p pin, fault string) {
	parts := hashOption.Split(" "+text, -1)
	p.requirement = strings.TrimSpace(parts[0])
	// Only the first word is repeated, and no URL, which may hold a password.
	shown, _, _ := strings.Cut(strings.Fields(text)[0], "://")
	if strings.HasPrefix(text, "-") {
		shown, _, _ = strings.Cut(shown, "=")
		return p, fmt.Sprintf("%.80q is an option of pip, and a lock holds only requirements", shown)
	}
	var faults []string
	if match := pinned.FindStringSubmatch(p.requirement); match != nil {
		p.name = match[1]
	} else {
		faults = append(faults, "is not pinned to one version with ==")
	}
	for _, part := range parts[1:] {
		part = strings.TrimSpace(part)
		if p.hashes = append(p.hashes, "--hash="+part); !hash.MatchString(part) {
			faults = append(faults, "has a hash that is not sha256, sha384 or sha512 in hex")
			break
		}
	}
	if len(p.hashes) == 0 {
		faults = append(faults, "has no --hash")
	}
	if len(faults) > 0 {
		fault = fmt.Sprintf("%.80q %s", shown, strings.Join(faults, ", and "))
	}
	return p, fault
}
