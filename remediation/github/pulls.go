package github

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/google/go-github/v66/github"

	"github.com/cofferdam/cofferdam/githubchecks/githubapi"
	"github.com/cofferdam/cofferdam/remediation/forge"
)

// marker is the hidden comment that ends the body of our pull requests. Later
// releases must go on reading it, so keys may be added and none changed.
type marker struct {
	Format int `json:"format"`
	forge.Marker
	// SupersededBy tells our own closing from a person's.
	SupersededBy int `json:"superseded_by,omitempty"`
}

var markerComment = regexp.MustCompile(`<!-- cofferdam (\{[^\n]*?\}) -->`)

func (m marker) String() string {
	m.Format = 1
	text, _ := json.Marshal(m)
	return fmt.Sprintf("<!-- cofferdam %s -->", text)
}

func markerOf(body string) (m marker) {
	if found := markerComment.FindAllStringSubmatch(body, -1); found != nil {
		_ = json.Unmarshal([]byte(found[len(found)-1][1]), &m)
	}
	return m
}

// viewer turns GitHub's pull requests into the forge's.
type viewer struct {
	login, pushOwner string
	hasLabels        bool
}

func (f *Forge) viewer(ctx context.Context, repo string) (v viewer, err error) {
	if v.login, err = f.api.Login(ctx); err == nil {
		v.pushOwner, err = f.pushOwner(ctx, repo)
	}
	v.hasLabels = len(f.opts.Labels) > 0
	return v, err
}

func (v viewer) see(p *github.PullRequest) forge.PullRequest {
	headOwner, _, _ := strings.Cut(cmp.Or(p.GetHead().GetRepo().GetFullName(), p.GetHead().GetLabel()), "/")
	headOwner, _, _ = strings.Cut(headOwner, ":")
	pr := forge.PullRequest{
		Number: p.GetNumber(), URL: p.GetHTMLURL(), Head: forge.Ref{Branch: p.GetHead().GetRef(), Commit: p.GetHead().GetSHA()}, Base: p.GetBase().GetRef(),
		Ours: strings.EqualFold(p.GetUser().GetLogin(), v.login), Pushable: strings.EqualFold(headOwner, v.pushOwner), Open: p.GetState() != "closed",
	}
	if pr.Ours {
		m := markerOf(p.GetBody())
		pr.Marker, pr.Declined = m.Marker, !pr.Open && p.MergedAt == nil && !p.GetMerged() && m.SupersededBy == 0
		pr.Reopened = pr.Open && m.SupersededBy != 0
		// With any label on it, a person may have taken the others off.
		pr.Unfinished = v.hasLabels && len(p.Labels) == 0
	}
	return pr
}

func (f *Forge) list(ctx context.Context, repo, state, head string) ([]*github.PullRequest, error) {
	rest, owner, name := f.on(repo)
	return githubapi.All(func(page github.ListOptions) ([]*github.PullRequest, *github.Response, error) {
		return rest.PullRequests.List(ctx, owner, name, &github.PullRequestListOptions{State: state, Head: head, ListOptions: page})
	})
}

// PullRequests implements [forge.Forge].
func (f *Forge) PullRequests(ctx context.Context, repo string, branches []string) (pulls []forge.PullRequest, err error) {
	v, err := f.viewer(ctx, repo)
	if err != nil {
		return nil, err
	}
	// Open first: one that is closed in between is then seen twice, and not missed.
	all, err := f.list(ctx, repo, "open", "")
	if err != nil {
		return nil, err
	}
	// The closed ones can run to many thousands, so beyond the latest page they are asked for by branch.
	rest, owner, name := f.on(repo)
	recent, response, err := rest.PullRequests.List(ctx, owner, name, &github.PullRequestListOptions{
		State: "closed", Sort: "updated", Direction: "desc", ListOptions: github.ListOptions{PerPage: 100},
	})
	if err != nil {
		return nil, err
	}
	all = append(all, recent...)
	for i := 0; i < len(branches) && response.NextPage != 0; i++ {
		closed, err := f.list(ctx, repo, "closed", v.pushOwner+":"+branches[i])
		if err != nil {
			return nil, err
		}
		all = append(all, closed...)
	}
	seen := map[int]bool{}
	for _, p := range slices.Backward(all) {
		if pr := v.see(p); !seen[pr.Number] && (pr.Ours || pr.Open && pr.Pushable) {
			pulls = append(pulls, pr)
		}
		seen[p.GetNumber()] = true
	}
	return pulls, nil
}

// Conflicts implements [forge.Forge]. GitHub begins to work it out when first asked, so this asks again.
func (f *Forge) Conflicts(ctx context.Context, repo string, number int) (conflicts, known bool, err error) {
	rest, owner, name := f.on(repo)
	for pause := time.Second; ; pause += time.Second {
		pull, _, err := rest.PullRequests.Get(ctx, owner, name, number)
		if err != nil {
			return false, false, err
		} else if known = pull.Mergeable != nil; known || pause > 3*time.Second {
			return known && !*pull.Mergeable, known, nil
		}
		if err := f.api.Clock().Sleep(ctx, pause); err != nil {
			return false, false, err
		}
	}
}

// Commits implements [forge.Forge].
func (f *Forge) Commits(ctx context.Context, repo string, number int) (commits []forge.Commit, err error) {
	rest, owner, name := f.on(repo)
	listed, err := githubapi.All(func(page github.ListOptions) ([]*github.RepositoryCommit, *github.Response, error) {
		return rest.PullRequests.ListCommits(ctx, owner, name, number, &page)
	})
	for _, c := range listed {
		commit := forge.Commit{Tree: c.GetCommit().GetTree().GetSHA(), Committer: c.GetCommit().GetCommitter().GetEmail(), Message: c.GetCommit().GetMessage()}
		for _, parent := range c.Parents {
			commit.Parents = append(commit.Parents, parent.GetSHA())
		}
		commits = append(commits, commit)
	}
	return commits, err
}

// Submit implements [forge.Forge].
func (f *Forge) Submit(ctx context.Context, repo string, draft forge.Draft) (pr forge.PullRequest, err error) {
	rest, owner, name := f.on(repo)
	body := draft.Body + "\n" + marker{Marker: draft.Marker}.String() + "\n"
	if draft.Existing == nil {
		pr, err = f.open(ctx, repo, draft, body)
	} else if pr = *draft.Existing; draft.Title != "" {
		_, _, err = rest.PullRequests.Edit(ctx, owner, name, pr.Number, &github.PullRequest{Title: &draft.Title, Body: &body})
	}
	if err == nil && pr.Unfinished {
		err = f.label(ctx, repo, pr.Number)
	}
	return pr, err
}

// label makes the request by hand: go-github sends a bare array, which GitHub no longer describes.
func (f *Forge) label(ctx context.Context, repo string, number int) error {
	rest := f.api.REST(repo)
	request, err := rest.NewRequest(http.MethodPost, fmt.Sprintf("repos/%s/issues/%d/labels", repo, number), map[string][]string{"labels": f.opts.Labels})
	if err == nil {
		_, err = rest.Do(ctx, request, nil)
	}
	if err != nil {
		return fmt.Errorf("adding the labels: %w", err)
	}
	return nil
}

func (f *Forge) open(ctx context.Context, repo string, draft forge.Draft, body string) (forge.PullRequest, error) {
	v, err := f.viewer(ctx, repo)
	if err != nil {
		return forge.PullRequest{}, err
	}
	rest, owner, name := f.on(repo)
	head := v.pushOwner + ":" + draft.Branch
	request := &github.NewPullRequest{Title: &draft.Title, Body: &body, Head: &draft.Branch, Base: &draft.Base, Draft: &f.opts.Draft}
	if !strings.EqualFold(draft.From, repo) {
		// GitHub cannot let maintainers push to an organisation's fork, and refuses if asked to.
		request.Head, request.MaintainerCanModify = &head, new(f.opts.ForkOrg == "")
	}
	created, _, err := rest.PullRequests.Create(ctx, owner, name, request)
	if err == nil && created.GetNumber() != 0 {
		if author := created.GetUser().GetLogin(); !strings.EqualFold(author, v.login) {
			err = fmt.Errorf("GitHub says that %s opened it, and the login is set to %s; correct that, or it will not be known as ours", author, v.login)
		}
		return v.see(created), err
	}
	// The reply may have been lost, or another run may have been first. Look, and never ask twice.
	existing, _ := f.list(ctx, repo, "open", head)
	for _, p := range existing {
		if pr := v.see(p); pr.Ours && pr.Pushable && pr.Head.Branch == draft.Branch && pr.Base == draft.Base {
			return pr, nil
		}
	}
	return forge.PullRequest{}, cmp.Or(err, errors.New("GitHub's reply names no pull request"))
}

// Supersede implements [forge.Forge]. One request closes the pull request and
// records why, so that no crash can leave it looking declined.
func (f *Forge) Supersede(ctx context.Context, repo string, old, successor forge.PullRequest) error {
	rest, owner, name := f.on(repo)
	pull, _, err := rest.PullRequests.Get(ctx, owner, name, old.Number)
	if err != nil || pull.GetState() == "closed" {
		return err
	}
	pointer := fmt.Sprintf("Superseded by #%d.", successor.Number)
	body := pointer + "\n\n" + markerComment.ReplaceAllString(pull.GetBody(), "") + marker{Marker: old.Marker, SupersededBy: successor.Number}.String() + "\n"
	if _, _, err := rest.PullRequests.Edit(ctx, owner, name, old.Number, &github.PullRequest{State: new("closed"), Body: &body}); err != nil {
		return err
	}
	_, _, err = rest.Issues.CreateComment(ctx, owner, name, old.Number, &github.IssueComment{Body: &pointer})
	return err
}
