package openapi

import (
	"testing"

	"github.com/cofferdam/cofferdam/githubchecks/githubtest"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func TestDriftIsCaught(t *testing.T) {
	testkit.Need(t, "npm")
	const pulls = "/repos/{owner}/{repo}/pulls"
	for want, call := range map[string]githubtest.Call{
		"GitHub has no":         {Method: "GET", Route: "/repos/{owner}/{repo}/invented"},
		`no parameter "author"`: {Method: "GET", Route: pulls, URL: "/?author=x"},
		"allowed values":        {Method: "GET", Route: pulls, URL: "/?state=merged"},
		`no key "labels"`:       {Method: "POST", Route: pulls, Body: []byte(`{"head": "a", "base": "b", "labels": []}`)},
		"never answers 202":     {Method: "GET", Route: pulls, Status: 202},
		"is missing":            {Method: "GET", Route: pulls, Status: 200, Reply: []byte(`[{"number": 1}]`)},
	} {
		testkit.ErrorSays(t, Check(call), want)
	}
}
