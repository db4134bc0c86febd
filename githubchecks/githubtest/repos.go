package githubtest

import (
	"cmp"
	"net/http"
	"path"
	"path/filepath"
	"strings"
	"time"
)

// Repo is a repository on the server.
type Repo struct {
	// Name is owner/name.
	Name string
	// Dir is the bare repository, which a test may run git on.
	Dir string

	server             *Server
	id                 int
	defaultBranch      string
	readOnly, archived bool
	parent             *Repo
	ready              time.Time
	pulls              []*Pull
	alerts             []Alert
	checks             func(commit string) Checks
	triedMerges        map[string]bool
	checkRuns          map[int64]servedRun
}

// AddRepo hosts a copy of the git repository in dir as owner/name.
func (s *Server) AddRepo(name, dir string) *Repo {
	s.t.Helper()
	defer s.lock()()
	r, err := s.clone(name, dir)
	if err != nil {
		s.t.Fatal(err)
	}
	return r
}

func (s *Server) clone(name, from string, flags ...string) (r *Repo, err error) {
	r = &Repo{Name: name, Dir: filepath.Join(s.root, name+".git"), server: s, id: len(s.repos) + 1, checkRuns: map[int64]servedRun{}, triedMerges: map[string]bool{}}
	if _, err = git(".", append(append([]string{"clone", "-q", "--bare"}, flags...), "--", from, r.Dir)...); err == nil {
		r.defaultBranch, err = git(r.Dir, "symbolic-ref", "--short", "HEAD")
		s.repos[strings.ToLower(name)] = r
	}
	return r, err
}

// Repo returns a repository, such as a fork that a client made, or nil.
func (s *Server) Repo(name string) *Repo {
	defer s.lock()()
	return s.repos[strings.ToLower(name)]
}

// SetReadOnly refuses every push to the repository. Pull requests from forks still work.
func (r *Repo) SetReadOnly() {
	defer r.server.lock()()
	r.readOnly = true
}

// Archive archives the repository.
func (r *Repo) Archive() {
	defer r.server.lock()()
	r.readOnly, r.archived = true, true
}

func (r *Repo) url() string { return r.server.URL + "/" + r.Name }

func (r *Repo) owner() string { return path.Dir(r.Name) }

func (r *Repo) isReady() bool { return !r.server.Clock.Now().Before(r.ready) }

// tip returns a branch's commit, or "".
func (r *Repo) tip(branch string) string {
	commit, _ := git(r.Dir, "rev-parse", "-q", "--verify", "refs/heads/"+branch)
	return commit
}

func getRepo(x *exchange) (int, any) { return http.StatusOK, x.repo.render() }

// createFork returns the owner's fork if there is one. A name that is taken gets "-1".
func createFork(x *exchange) (int, any) {
	var asked struct{ Organization string }
	x.decode(&asked)
	s, owner := x.server, cmp.Or(asked.Organization, x.who.login)
	if owner == x.repo.owner() {
		return http.StatusAccepted, x.repo.render()
	}
	for _, r := range s.repos {
		if r.parent == x.repo && r.owner() == owner {
			return http.StatusAccepted, r.render()
		}
	}
	name := owner + "/" + path.Base(x.repo.Name)
	if s.repos[strings.ToLower(name)] != nil {
		name += "-1"
	}
	// Shared, as the objects of a network of forks are.
	fork, err := s.clone(name, x.repo.Dir, "--shared")
	if err != nil {
		return refuse(http.StatusUnprocessableEntity, err.Error())
	}
	fork.parent, fork.ready = x.repo, s.Clock.Now().Add(s.ForkDelay)
	return http.StatusAccepted, fork.render()
}

func mergeUpstream(x *exchange) (int, any) {
	var asked struct{ Branch string }
	r := x.repo
	if !x.decode(&asked) || r.parent == nil || !r.isReady() || r.tip(asked.Branch) == "" {
		return refuse(http.StatusUnprocessableEntity, "The branch could not be synced")
	}
	ref := "refs/heads/" + asked.Branch
	if _, err := git(r.Dir, "fetch", "-q", r.parent.Dir, ref+":"+ref); err != nil {
		return refuse(http.StatusConflict, "There are merge conflicts")
	}
	return http.StatusOK, object{"merge_type": "fast-forward", "base_branch": asked.Branch}
}

func getRef(x *exchange) (int, any) {
	if !x.repo.isReady() {
		return refuse(http.StatusConflict, "Git Repository is empty.")
	}
	branch := strings.TrimPrefix(x.PathValue("ref"), "heads/")
	if x.repo.tip(branch) == "" {
		return notFound()
	}
	return http.StatusOK, x.repo.renderRef(branch)
}

func createRef(x *exchange) (int, any) {
	var asked struct{ Ref, SHA string }
	if !x.decode(&asked) || !x.who.writes(x.repo) {
		return notFound()
	}
	if _, err := git(x.repo.Dir, "update-ref", "--", asked.Ref, asked.SHA, ""); err != nil {
		return refuse(http.StatusUnprocessableEntity, "Reference already exists, or the object does not")
	}
	return http.StatusCreated, x.repo.renderRef(strings.TrimPrefix(asked.Ref, "refs/heads/"))
}

func (r *Repo) renderRef(branch string) object {
	return object{"ref": "refs/heads/" + branch, "object": object{"type": "commit", "sha": r.tip(branch), "url": r.url()}}.links(r.url(), "")
}

func getCommit(x *exchange) (int, any) {
	if commit := x.repo.renderCommit(x.PathValue("commit_sha")); commit != nil {
		return http.StatusOK, commit
	}
	return notFound()
}

// renderCommit is nil for a commit that is not there.
func (r *Repo) renderCommit(id string) object {
	out, err := git(r.Dir, "show", "-s", "--format=%T%x00%P%x00%cn%x00%ce%x00%cI%x00%B", "--end-of-options", id)
	if err != nil {
		return nil
	}
	fields := strings.SplitN(out, "\x00", 6)
	parents := []object{}
	for parent := range strings.FieldsSeq(fields[1]) {
		parents = append(parents, object{"sha": parent, "url": r.url(), "html_url": r.url()})
	}
	person := object{"name": fields[2], "email": fields[3], "date": fields[4]}
	return object{
		"sha": id, "tree": object{"sha": fields[0], "url": r.url()}, "parents": parents, "author": person, "committer": person, "message": fields[5],
		"comment_count": 0, "verification": object{"verified": false, "reason": "unsigned"}.fill(nil, "signature payload verified_at"),
	}.links(r.url()+"/commit/"+id, "")
}
