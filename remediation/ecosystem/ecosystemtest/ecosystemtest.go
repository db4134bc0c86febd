// Package ecosystemtest holds an [ecosystem.Driver] to the rules that the built-in ones keep.
//
// Call [Run] from a test, with a registry of your own that the real package manager can use.
// The test of examples/customecosystem does so.
package ecosystemtest

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cofferdam/cofferdam/internal/testkit"
	"github.com/cofferdam/cofferdam/remediation"
	"github.com/cofferdam/cofferdam/remediation/ecosystem"
	"github.com/cofferdam/cofferdam/remediation/findings"
	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Need is a dependency: on exactly Version, or on that and the later releases of its major.
type Need struct {
	Name, Version string
	Exact         bool
}

// Release is one version of a package. Names are plain words, and versions are such as 1.0.0.
type Release struct {
	Name, Version string
	Needs         []Need
}

// World is an empty registry, and what uses it.
type World interface {
	// Publish adds a release, which is dated in the past.
	Publish(Release)
	// Lock writes a project into a directory, with its lockfile at the newest releases that fit.
	Lock(dir string, needs []Need)
	// Check fails the test unless the package manager takes the project in a directory as it is.
	Check(dir string)
	// Driver returns the driver, set to the registry.
	Driver() ecosystem.Driver
}

// Suite describes a driver.
type Suite struct {
	// New returns a world for one test.
	New func(*testing.T) World
	// Sandbox runs the package manager. Nil means bubblewrap.
	Sandbox sandbox.Driver
	// Prefix begins the name of each package in findings, as Go's need.
	Prefix string
	// ReadsOnly says that the driver only proves a change, which the suite then makes with Lock.
	ReadsOnly bool
	// NoNeeds, NoExactNeeds and NoOverrides leave out the cases that an ecosystem cannot have. The first says that no release has dependencies.
	NoNeeds, NoExactNeeds, NoOverrides bool
}

type scenario struct {
	// Releases are each "name version", and then needs such as "leaf^1.0.0" or "leaf=1.0.0". The project's needs are spelt so too.
	before, after []string
	needs         string
	// ranges are those of the findings about leaf.
	ranges []string
	status remediation.Status
	// want is all that is installed afterwards.
	want string
}

var leaves = []string{"leaf 1.0.1", "leaf 1.0.2", "leaf 1.1.0"}

var scenarios = map[string]scenario{
	"direct":             {[]string{"leaf 1.0.0", "other 1.0.0"}, append([]string{"other 1.1.0"}, leaves...), "leaf^1.0.0 other^1.0.0", []string{"< 1.0.1"}, remediation.Fixed, "leaf 1.0.1, other 1.0.0"},
	"direct and pinned":  {[]string{"leaf 1.0.0"}, []string{"new 1.0.0", "leaf 1.0.1 new^1.0.0", "leaf 1.1.0"}, "leaf=1.0.0", []string{"< 1.0.1"}, remediation.Fixed, "leaf 1.0.1, new 1.0.0"},
	"several advisories": {[]string{"leaf 1.0.0"}, leaves, "leaf^1.0.0", []string{"< 1.0.1", ">= 1.0.1, < 1.0.2"}, remediation.Fixed, "leaf 1.0.2"},
	"transitive":         {[]string{"leaf 1.0.0", "mid 1.0.0 leaf^1.0.0"}, append([]string{"mid 1.1.0 leaf^1.1.0"}, leaves...), "mid^1.0.0", []string{"< 1.0.1"}, remediation.Fixed, "leaf 1.0.1, mid 1.0.0"},
	"pinned by its parent": {
		[]string{"leaf 1.0.0", "mid 1.0.0 leaf=1.0.0"}, append([]string{"mid 1.0.1 leaf=1.0.0", "mid 1.0.2 leaf^1.0.1", "mid 1.1.0 leaf^1.0.1"}, leaves...),
		"mid^1.0.0", []string{"< 1.0.1"}, remediation.Fixed, "leaf 1.0.1, mid 1.0.2",
	},
	"pinned for good": {[]string{"leaf 1.0.0", "mid 1.0.0 leaf=1.0.0"}, leaves, "mid^1.0.0", []string{"< 1.0.1"}, remediation.Fixed, "leaf 1.0.1, mid 1.0.0"},
	"no fix":          {[]string{"leaf 1.0.0"}, leaves, "leaf^1.0.0", []string{">= 0"}, remediation.NoFix, ""},
	"not affected":    {[]string{"leaf 1.0.1"}, leaves[1:], "leaf^1.0.1", []string{"< 1.0.1"}, remediation.NotAffected, ""},
}

func needsOf(words []string) (needs []Need) {
	for _, word := range words {
		at := strings.IndexAny(word, "^=")
		needs = append(needs, Need{word[:at], word[at+1:], word[at] == '='})
	}
	return needs
}

// Run runs the suite.
func Run(t *testing.T, suite Suite) {
	for name, s := range scenarios {
		isHeld := strings.HasPrefix(name, "pinned")
		hasNeeds := strings.ContainsAny(strings.Join(slices.Concat(s.before, s.after), " "), "^=")
		if hasNeeds && suite.NoNeeds || isHeld && (suite.NoExactNeeds || suite.ReadsOnly) || name == "pinned for good" && suite.NoOverrides || name == "direct and pinned" && suite.ReadsOnly {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &run{Suite: suite, scenario: s, t: t, world: suite.New(t), repo: testkit.NewRepo(t, nil)}
			r.play(name == "transitive" || suite.NoNeeds && name == "direct")
		})
	}
}

type run struct {
	Suite
	scenario
	t     *testing.T
	world World
	repo  *testkit.Repo
}

func (r *run) publish(releases []string) {
	for _, release := range releases {
		words := strings.Fields(release)
		r.world.Publish(Release{words[0], words[1], needsOf(words[2:])})
	}
}

func (r *run) play(withForgeries bool) {
	t, driver := r.t, r.world.Driver()
	r.publish(r.before)
	r.world.Lock(r.repo.Dir, needsOf(strings.Fields(r.needs)))
	r.repo.Commit(nil)
	var byHand tree.Patch
	if r.ReadsOnly && r.status == remediation.Fixed {
		byHand = r.relock()
	} else {
		r.publish(r.after)
	}
	group := findings.Group{Ecosystem: driver.Name(), Package: r.Prefix + "leaf"}
	for _, affected := range r.ranges {
		group.Findings = append(group.Findings, findings.Finding{Ecosystem: group.Ecosystem, Package: group.Package, VulnerableVersionRange: affected})
	}
	if r.Sandbox == nil {
		r.Sandbox = testkit.Driver(t, nil)
	}
	fixer, err := remediation.New(r.Sandbox, &remediation.Options{Ecosystems: []ecosystem.Driver{driver}})
	testkit.Must(t, err)
	source, err := fixer.Fetch(t.Context(), r.repo.Dir, nil)
	testkit.Must(t, err)
	defer func() { testkit.Must(t, source.Close(t.Context())) }()
	proposal, err := source.Propose(t.Context(), group)
	if testkit.Must(t, err); byHand != nil {
		proposal.Patch = byHand
	}
	proof, err := source.Verify(t.Context(), proposal)
	testkit.Must(t, err)
	result, err := source.Publish(t.Context(), proof)
	if testkit.Must(t, err); result.Status != r.status {
		t.Fatalf("want %s, got %+v", r.status, result)
	} else if r.status != remediation.Fixed {
		return
	}
	testkit.Equal(t, r.installed(driver, result.Branch), r.want)
	r.world.Check(r.repo.Clone(result.Branch).Dir)
	if dater, ok := driver.(ecosystem.Dater); ok {
		released, err := dater.Released(t.Context(), group.Package, result.VersionsAfter[0])
		if testkit.Must(t, err); released.IsZero() || released.After(time.Now()) {
			t.Errorf("the release is dated %s", released)
		}
	}
	if withForgeries {
		r.forge(source, proposal, result.Lockfiles[0])
	}
}

// relock makes the fix as an agent would.
func (r *run) relock() tree.Patch {
	for release := range strings.SplitSeq(r.want, ", ") {
		if !slices.ContainsFunc(r.before, func(known string) bool { return strings.HasPrefix(known+" ", release+" ") }) {
			r.publish([]string{release})
		}
	}
	clone, patch := r.repo.Clone("trunk"), tree.Patch{}
	r.world.Lock(clone.Dir, needsOf(strings.Fields(r.needs)))
	for name := range strings.FieldsSeq(clone.Commit(nil).Git("diff", "--name-only", "HEAD^")) {
		patch[name] = tree.File{Mode: tree.Regular, Data: []byte(clone.Show("HEAD", name))}
	}
	return patch
}

func (r *run) installed(driver ecosystem.Driver, branch string) string {
	files := tree.Tree{}
	for name := range strings.FieldsSeq(r.repo.Git("ls-tree", "-r", "--name-only", branch)) {
		files[name] = tree.File{Mode: tree.Regular, Data: []byte(r.repo.Show(branch, name))}
	}
	packages, err := driver.List(r.t.Context(), files)
	testkit.Must(r.t, err)
	var found []string
	for _, p := range packages {
		found = append(found, strings.TrimPrefix(p.Name, r.Prefix)+" "+strings.TrimPrefix(p.Version, "v"))
	}
	return strings.Join(slices.Sorted(slices.Values(found)), ", ")
}

// forge checks that no patch is proved which only looks like the honest one.
func (r *run) forge(source *remediation.Source, honest *remediation.Proposal, lockfile string) {
	each := func(text func(name, now string) string) tree.Patch {
		patch := maps.Clone(honest.Patch)
		for name, file := range patch {
			patch[name] = tree.File{Mode: file.Mode, Data: []byte(text(name, string(file.Data)))}
		}
		return patch
	}
	for name, patch := range map[string]tree.Patch{
		"the lockfile is removed": {lockfile: {Mode: tree.Deleted}},
		"the lockfile is emptied": {lockfile: {Mode: tree.Regular, Data: []byte("\n")}},
		"only the version's text is changed": each(func(name, _ string) string {
			return leafVersion.ReplaceAllString(r.repo.Show("trunk", name), "${1}1.0.3")
		}),
		"the package is renamed": each(func(_, now string) string { return strings.ReplaceAll(now, "leaf", "loaf") }),
	} {
		forged := *honest
		forged.Patch = patch
		if proof, err := source.Verify(r.t.Context(), &forged); err == nil {
			r.t.Errorf("%s, and the result is %+v", name, proof.Result)
		}
	}
}

var leafVersion = regexp.MustCompile(`(leaf[^^\d]{1,24})1\.0\.0`)
