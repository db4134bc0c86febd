package githubtest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Pull is a pull request.
type Pull struct {
	Number      int
	Author      string
	Title, Body string
	// HeadRepo is the name of the repository that has the branch Head.
	HeadRepo, Head string
	Base           string
	Draft          bool
	Closed, Merged bool
	Labels         []string
	Comments       []string
	// Commit is the head, as the server last saw it.
	Commit string
}

// Pulls returns the repository's pull requests, oldest first.
func (r *Repo) Pulls() (pulls []Pull) {
	defer r.server.lock()()
	for _, p := range r.pulls {
		pulls = append(pulls, *p)
	}
	return pulls
}

// AddPull opens a pull request as a person would, and returns its number.
// HeadRepo and Base default to this repository and its default branch.
func (r *Repo) AddPull(p Pull) int {
	defer r.server.lock()()
	return r.addPull(p).Number
}

func (r *Repo) addPull(p Pull) *Pull {
	p.Number, p.HeadRepo, p.Base = len(r.pulls)+1, cmp.Or(p.HeadRepo, r.Name), cmp.Or(p.Base, r.defaultBranch)
	r.pulls = append(r.pulls, &p)
	r.follow(&p)
	return &p
}

// EditPull changes a pull request as a person would: closes it, say.
func (r *Repo) EditPull(number int, edit func(*Pull)) {
	defer r.server.lock()()
	edit(r.pulls[number-1])
}

// follow returns the head commit, which moves with the branch while the pull request is open.
func (r *Repo) follow(p *Pull) string {
	from := r.server.repos[strings.ToLower(p.HeadRepo)]
	if p.Closed && p.Commit != "" {
		return p.Commit
	}
	if tip := from.tip(p.Head); tip != "" && tip != p.Commit {
		p.Commit = tip
		_, _ = git(r.Dir, "fetch", "-q", from.Dir, fmt.Sprintf("+refs/heads/%s:refs/pull/%d/head", p.Head, p.Number))
	}
	return p.Commit
}

// conflicts reports whether both sides have changed one file, which is stricter than a merge.
func (r *Repo) conflicts(p *Pull) bool {
	base := "refs/heads/" + p.Base
	theirs, _ := git(r.Dir, "diff", "--name-only", p.Commit+"..."+base)
	if theirs == "" {
		return false
	}
	ours, _ := git(r.Dir, "diff", "--name-only", base+"..."+p.Commit)
	return slices.ContainsFunc(strings.Split(ours, "\n"), func(name string) bool { return slices.Contains(strings.Split(theirs, "\n"), name) })
}

func (r *Repo) renderPull(p *Pull) object {
	s, address := r.server, fmt.Sprintf("%s/pull/%d", r.url(), p.Number)
	end := func(repo *Repo, branch, commit string) object {
		return object{"label": repo.owner() + ":" + branch, "ref": branch, "sha": commit, "repo": repo.render(), "user": s.renderUser(repo.owner())}
	}
	o := object{
		"id": p.Number, "number": p.Number, "state": "open", "title": p.Title, "body": orNull(p.Body), "user": s.renderUser(p.Author),
		"draft": p.Draft, "locked": false, "labels": r.renderLabels(p), "author_association": "CONTRIBUTOR",
		"head": end(s.repos[strings.ToLower(p.HeadRepo)], p.Head, r.follow(p)), "base": end(r, p.Base, r.tip(p.Base)),
		"_links": object{}.fill(object{"href": address}, "comments commits statuses html issue review_comments review_comment self"),
	}.
		fill(nil, "assignee closed_at merge_commit_sha merged_at milestone auto_merge").
		links(address, "comments commits diff issue patch review_comment review_comments statuses")
	if p.Closed || p.Merged {
		o["state"], o["closed_at"] = "closed", stamp(time.Unix(1e9, 0))
	}
	if p.Merged {
		o["merged_at"] = o["closed_at"]
	}
	return o
}

func (r *Repo) renderLabels(p *Pull) []object {
	labels := []object{}
	for i, name := range p.Labels {
		labels = append(labels, object{"id": i, "name": name, "color": "ededed", "description": "", "default": false}.fill(nil, "archived_at archived_by").links(r.url(), ""))
	}
	return labels
}

func withPull(handle func(*exchange, *Pull) (int, any)) handler {
	return func(x *exchange) (int, any) {
		number, _ := strconv.Atoi(x.PathValue("pull_number") + x.PathValue("issue_number"))
		if number < 1 || number > len(x.repo.pulls) {
			return notFound()
		}
		return handle(x, x.repo.pulls[number-1])
	}
}

func listPulls(x *exchange) (int, any) {
	query := x.URL.Query()
	state := cmp.Or(query.Get("state"), "open")
	var found []*Pull
	for _, p := range slices.Backward(x.repo.pulls) {
		owner, _, _ := strings.Cut(p.HeadRepo, "/")
		// GitHub ignores a head that has no owner in it.
		headMatches := !strings.Contains(query.Get("head"), ":") || strings.EqualFold(query.Get("head"), owner+":"+p.Head)
		if (state == "all" || (state == "closed") == (p.Closed || p.Merged)) && headMatches && cmp.Or(query.Get("base"), p.Base) == p.Base {
			found = append(found, p)
		}
	}
	return http.StatusOK, page(x, "page", found, x.repo.renderPull)
}

func getPull(x *exchange, p *Pull) (int, any) {
	o := x.repo.renderPull(p).fill(0, "additions changed_files comments commits deletions review_comments")
	o["merged"], o["merged_by"], o["maintainer_can_modify"], o["mergeable"], o["mergeable_state"] = p.Merged, nil, false, true, "clean"
	if pair := x.repo.tip(p.Base) + p.Commit; x.server.SlowMerges && !x.repo.triedMerges[pair] {
		x.repo.triedMerges[pair], o["mergeable"], o["mergeable_state"] = true, nil, "unknown"
	} else if x.repo.conflicts(p) {
		o["mergeable"], o["mergeable_state"] = false, "dirty"
	}
	return http.StatusOK, o
}

func createPull(x *exchange) (int, any) {
	var asked struct {
		Title, Body, Head, Base string
		Draft                   bool
	}
	r, from := x.repo, x.repo
	invalid := func(why string) (int, any) { return refuse(http.StatusUnprocessableEntity, "Validation Failed: "+why) }
	if !x.decode(&asked) || asked.Title == "" || utf8.RuneCountInString(asked.Title) > 256 || utf8.RuneCountInString(asked.Body) > 65536 {
		return invalid("the title or the body")
	}
	if owner, branch, ok := strings.Cut(asked.Head, ":"); ok {
		asked.Head = branch
		for _, other := range x.server.repos {
			if other.parent == r && strings.EqualFold(other.owner(), owner) {
				from = other
			}
		}
	}
	switch {
	case r.archived:
		return refuse(http.StatusForbidden, "Repository was archived so is read-only.")
	case from.tip(asked.Head) == "" || r.tip(asked.Base) == "":
		return invalid("no such head or base")
	case slices.ContainsFunc(r.pulls, func(p *Pull) bool {
		return !p.Closed && !p.Merged && p.HeadRepo == from.Name && p.Head == asked.Head && p.Base == asked.Base
	}):
		return invalid("A pull request already exists for " + from.owner() + ":" + asked.Head + ".")
	}
	_, reply := getPull(x, r.addPull(Pull{Author: x.who.login, Title: asked.Title, Body: asked.Body, HeadRepo: from.Name, Head: asked.Head, Base: asked.Base, Draft: asked.Draft}))
	return http.StatusCreated, reply
}

func editPull(x *exchange, p *Pull) (int, any) {
	var asked struct{ Title, Body, State string }
	if !x.decode(&asked) || x.repo.readOnly && p.Author != x.who.login {
		return refuse(http.StatusForbidden, "")
	}
	x.repo.follow(p)
	if p.Title, p.Body = cmp.Or(asked.Title, p.Title), cmp.Or(asked.Body, p.Body); asked.State != "" {
		p.Closed = asked.State == "closed"
	}
	return getPull(x, p)
}

func listPullCommits(x *exchange, p *Pull) (int, any) {
	ids, _ := git(x.repo.Dir, "rev-list", "--reverse", "refs/heads/"+p.Base+".."+x.repo.follow(p))
	return http.StatusOK, page(x, "page", strings.Fields(ids), func(id string) object {
		commit := x.repo.renderCommit(id)
		return object{"sha": id, "commit": commit, "parents": commit["parents"], "author": nil, "committer": nil}.links(x.repo.url()+"/commit/"+id, "comments")
	})
}

func addLabels(x *exchange, p *Pull) (int, any) {
	var asked struct{ Labels []string }
	if !x.who.writes(x.repo) {
		return refuse(http.StatusForbidden, "You do not have permission to add labels")
	} else if !x.decode(&asked) {
		return refuse(http.StatusUnprocessableEntity, "")
	}
	p.Labels = slices.Compact(slices.Sorted(slices.Values(slices.Concat(p.Labels, asked.Labels))))
	return http.StatusOK, x.repo.renderLabels(p)
}

func addComment(x *exchange, p *Pull) (int, any) {
	var asked struct{ Body string }
	if !x.decode(&asked) || asked.Body == "" {
		return refuse(http.StatusUnprocessableEntity, "")
	}
	p.Comments = append(p.Comments, asked.Body)
	return http.StatusCreated, object{"id": len(p.Comments), "body": asked.Body, "user": x.server.renderUser(x.who.login)}.
		links(fmt.Sprintf("%s/pull/%d", x.repo.url(), p.Number), "issue")
}
