// Package ecosystem is the contract between the fixer and a package manager.
//
// Implement [Driver] to add one, and test it with package ecosystemtest. A driver reads and plans in the worker, runs
// its package manager in a work sandbox, and checks the outcome in the worker
// again, trusting nothing that the sandbox said.
package ecosystem

import (
	"context"
	"time"

	"github.com/cofferdam/cofferdam/remediation/tree"
	"github.com/cofferdam/cofferdam/sandbox"
)

// Driver is one package manager. Its methods are called concurrently.
type Driver interface {
	// Name is the ecosystem's name in findings.
	Name() string
	// Toolchain returns what its package manager needs in a sandbox. The fixer
	// calls it early, so that a driver can load its configuration during the fetch.
	Toolchain(ctx context.Context) (Toolchain, error)
	// Role says what the file at path is to this ecosystem.
	Role(path string) Role
	// List returns every package that the project's own lockfiles hold; see [IsOwn].
	// If some cannot be read, it returns those of the others, and an error.
	List(ctx context.Context, files tree.Tree) ([]Package, error)
	// Installed lists every copy of the vulnerable package, affected or not.
	Installed(ctx context.Context, files tree.Tree, v Vulnerability) ([]Copy, error)
	// Plan chooses the least change that moves the affected copies.
	Plan(ctx context.Context, files tree.Tree, v Vulnerability) (Plan, error)
	// Verify refuses a change that would make Installed lie: entries
	// that differ from the registry's, new download sources, downgrades.
	Verify(ctx context.Context, claim Claim) (Evidence, error)
}

// Dater is a [Driver] whose registry dates its releases. A policy with a minimum release age needs one.
type Dater interface {
	// Released returns when a version was published, or the zero time if the registry does not say.
	Released(ctx context.Context, pkg, version string) (time.Time, error)
}

// Toolchain is what a package manager needs in a sandbox, whoever runs it there:
// the driver, a check command or a coding agent.
type Toolchain struct {
	// Tools are its programs.
	Tools []string
	// OptionalTools are as in [sandbox.Spec].
	OptionalTools []string
	// Env, and the files in Home by name, point it at the operator's registries.
	Env, Home map[string]string
	// Network allows those registries.
	Network sandbox.Network
}

// Role is what a file is to an ecosystem.
type Role int

// The roles. A driver is given the content of manifests and configuration.
const (
	// Unrelated files are of no concern.
	Unrelated Role = iota
	// Manifest covers lockfiles too. A patch may not remove one.
	Manifest
	// Config is package-manager configuration. A patch may not touch it.
	Config
	// Vendored files are copies of packages.
	Vendored
)

// Package is a release that a lockfile holds.
type Package struct {
	Ecosystem, File, Name string
	// Version is empty if it is not pinned. So is Name, for a file that there is no reader for.
	Version string
}

// Copy is one installed copy of a package.
type Copy struct {
	// File is the lockfile that records it.
	File string
	// Version is empty if it cannot be known. Such a copy counts as affected.
	Version string
}

// Strategy is how a copy is moved.
type Strategy string

// The strategies, from the mildest to the most invasive.
const (
	// Lockfile changes no manifest: the ranges already allow the new version.
	Lockfile Strategy = "lockfile"
	// Direct raises the version in a manifest.
	Direct Strategy = "direct"
	// Parent raises a package that held the copy back.
	Parent Strategy = "parent"
	// Override forces a version that the parent did not ask for.
	Override Strategy = "override"
	// Agent leaves the change to a coding agent.
	Agent Strategy = "agent"
)

// Change is one planned move.
type Change struct {
	// File is the lockfile that records the package.
	File string `json:"file"`
	// Package is the vulnerable package, or a parent of it.
	Package string `json:"package"`
	// From and To are versions. To is empty if the copy is no longer needed.
	From     string   `json:"from"`
	To       string   `json:"to"`
	Strategy Strategy `json:"strategy"`
}

// Obstacle is why an affected copy cannot be moved.
type Obstacle struct {
	// Reason is a sentence for people, which names the file.
	Reason string
	// NoRelease says that no fixed release exists, so that nobody could do better.
	NoRelease bool
	// ForAgent says that a coding agent could get past it, in a way that Verify accepts.
	ForAgent bool
}

// Plan is what a driver means to do.
type Plan struct {
	Changes   []Change
	Obstacles []Obstacle
	// Notes disclose what a reviewer should know, such as an override.
	Notes []string

	// Checkout asks for the whole source in the workspace; what Apply leaves
	// changed there joins the patch. Otherwise the workspace starts empty.
	Checkout bool
	// Only, if set, accepts all the files that Apply reads or writes, so that a large checkout can leave the others out.
	Only func(path string) bool
	// RunsNoCode says that Apply runs none of the repository's code, nor any package's.
	// Its sandbox, with the caches in its home, may then serve the repository's next such plan.
	RunsNoCode bool
	// Apply makes the changes, and returns any that it did not leave in a
	// checkout. It is not called when there are none.
	Apply func(ctx context.Context, w Workspace) (tree.Patch, error)
}

// Workspace is the work sandbox. All that comes out of it is untrusted.
type Workspace interface {
	// Run adds the step, the deadline and the operator's extra hosts to cmd, and runs it.
	Run(ctx context.Context, cmd sandbox.Command) error
	// Write creates or replaces files.
	Write(ctx context.Context, files map[string][]byte) error
	// Read returns a file.
	Read(ctx context.Context, path string) ([]byte, error)
}

// Claim is a change for [Driver.Verify] to check.
type Claim struct {
	Before, After tree.Tree
	// Package is the vulnerable package. It is empty if that is another ecosystem's.
	Package string
	// Mentions returns the files of After that hold text, with their content.
	Mentions func(ctx context.Context, text string) (tree.Tree, error)
}

// Evidence is what [Driver.Verify] established.
type Evidence struct {
	// Vouched are changed files that hold only new versions, or the registry's
	// own content. They pass the gate even in a protected directory.
	Vouched []string
	// Successors took the package's place under another name, as a later major
	// version of a Go module does. They must be outside the vulnerable ranges too.
	Successors []Copy
	// Unread are changed lockfiles that the driver has no reader for.
	Unread []string
	// Unconfirmed says why changed entries could not be compared with the registry. The fix is then unverified.
	Unconfirmed string
	// Notes list what else moved with the package.
	Notes []string
}
