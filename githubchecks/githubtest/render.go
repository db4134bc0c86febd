package githubtest

import (
	"strings"
	"time"
)

// object is a JSON reply. GitHub's have dozens of required keys that no test
// cares about, which these methods fill in.
type object map[string]any

// fill sets each of the space-separated keys to value.
func (o object) fill(value any, keys string) object {
	for key := range strings.FieldsSeq(keys) {
		o[key] = value
	}
	return o
}

// links sets "url", "html_url" and each key's "_url", and the keys that every resource has.
func (o object) links(address, keys string) object {
	for key := range strings.FieldsSeq(keys) {
		o[key+"_url"] = address + "/" + key
	}
	o["node_id"] = "node"
	return o.fill(address, "url html_url").fill(stamp(time.Unix(1e9, 0)), "created_at updated_at")
}

func stamp(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UTC().Format(time.RFC3339)
}

// orNull is nil for an empty string.
func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

func (s *Server) renderUser(login string) object {
	return object{"login": login, "id": 1, "type": "User", "site_admin": false, "gravatar_id": nil}.
		links(s.URL+"/"+strings.TrimSuffix(login, "[bot]"), "avatar events followers following gists organizations received_events repos starred subscriptions")
}

func (r *Repo) render() object {
	owner, name, _ := strings.Cut(r.Name, "/")
	return object{
		"id": r.id, "name": name, "full_name": r.Name, "owner": r.server.renderUser(owner),
		"default_branch": r.defaultBranch, "fork": r.parent != nil, "archived": r.archived, "pushed_at": stamp(time.Unix(1e9, 0)),
	}.
		fill(nil, "description homepage language mirror_url license").
		fill(false, "private disabled has_issues has_projects has_wiki has_pages has_discussions has_downloads").
		fill(0, "forks forks_count open_issues open_issues_count size stargazers_count watchers watchers_count network_count subscribers_count").
		links(r.url(), `archive assignees blobs branches clone collaborators comments commits compare contents contributors deployments
			downloads events forks git git_commits git_refs git_tags hooks issue_comment issue_events issues keys labels languages merges
			milestones notifications pulls releases ssh stargazers statuses subscribers subscription svn tags teams trees`)
}

func (s *Server) renderApp(slug string) object {
	id := 0
	for _, b := range []byte(slug) {
		id = (id*31 + int(b)) % 1_000_000
	}
	return object{"id": id, "slug": slug, "name": slug, "owner": s.renderUser("apps"), "description": nil, "permissions": object{}, "events": []string{}}.
		links(s.URL+"/apps/"+slug, "external")
}
