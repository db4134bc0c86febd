package cartography_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/cofferdam/cofferdam/cartography"
	"github.com/cofferdam/cofferdam/internal/testkit"
)

func Example() {
	settings := map[string]string{"CARTOGRAPHY_NEO4J_URI": "bolt://graph:7687", "CARTOGRAPHY_GITLAB_TOKEN": "secret", "CARTOGRAPHY_SLACK_TOKEN": "another"}
	runner, _ := cartography.New(cartography.Options{Getenv: func(name string) string { return settings[name] }})

	run, _ := cartography.ParseRun("gitlab", "gitlab_commits_since_days=7")
	plan, _ := runner.Plan(run)
	fmt.Println(strings.Join(plan.Args, "\n  "), plan.Env)

	run, _ = cartography.ParseRun("gitlab", "gitlab_url=https://elsewhere.example")
	_, err := runner.Plan(run)
	fmt.Println(err)
	// Output:
	// cartography
	//   --neo4j-uri=bolt://graph:7687
	//   --selected-modules=gitlab
	//   --gitlab-token-env-var=CARTOGRAPHY_GITLAB_TOKEN
	//   --gitlab-url=https://gitlab.com
	//   --gitlab-commits-since-days=7 [CARTOGRAPHY_GITLAB_TOKEN]
	// gitlab_url would send the module, and its credentials, to https://elsewhere.example, which is not among the operator's allowed hosts
}

func request(t *testing.T, module, params string) cartography.Run {
	run := cartography.Run{Module: module}
	testkit.Must(t, json.Unmarshal([]byte("{"+params+"}"), &run.Params))
	return run
}

func TestArgumentsAreSpeltInTheTablesOrder(t *testing.T) {
	runner := newRunner(t, cartography.Options{}, nil)
	for _, c := range [][3]string{
		{"create-indexes", "", ""},
		{"cve_metadata", `"cve_metadata_src": ["epss", "nvd", "epss"]`, "--cve-metadata-nist-api-key-env-var=CARTOGRAPHY_NIST_NVD_TOKEN --cve-metadata-src=epss --cve-metadata-src=nvd"},
		{"aws", `"aws_best_effort_mode": true, "aws_regions": "us-east-1,eu-west-1", "aws_sync_all_profiles": false, "experimental_aws_inspector_batch": 0`,
			"--permission-relationships-file=/etc/cartography/permission_relationships.yaml --aws-regions=us-east-1,eu-west-1 --aws-best-effort-mode --experimental-aws-inspector-batch=0 --aws-tagging-api-cleanup-batch=1000"},
		{"ontology", `"ontology_users_source": "$(id)|x"`, "--ontology-users-source=$(id)|x"},
	} {
		plan, err := runner.Plan(request(t, c[0], c[1]))
		testkit.Must(t, err)
		testkit.Equal(t, plan.Args[2:], append([]string{"--selected-modules=" + c[0]}, strings.Fields(c[2])...))
	}
}

func TestBadRunsAreRefused(t *testing.T) {
	for _, c := range [][3]string{
		{"aws,github", "", "there is no module"},
		{"", "", "there is no module"},
		{"analysis", `"analysis_job_directory": "/tmp"`, `no parameter "analysis_job_directory"; it has none`},
		{"github", `"github_config_env_var": "NEO4J_PASSWORD", "": 1`, "it has github_commit_lookback_days"},
		{"github", `"github_commit_lookback_days": "30"`, "whole number"},
		{"github", `"github_commit_lookback_days": -1`, "whole number"},
		{"github", `"github_commit_lookback_days": null`, "whole number"},
		{"github", `"github_commit_lookback_days": 1e30`, "whole number"},
		{"tenable", `"tenable_findings_lookback_days": 0`, "from 1"},
		{"aws", `"aws_best_effort_mode": "true"`, "true or false"},
		{"aws", `"aws_regions": "--help"`, "may not begin with a dash"},
		{"aws", `"aws_guardduty_severity_threshold": "LOWEST"`, "one of LOW, MEDIUM"},
		{"slack", `"slack_teams": "a\n"`, "no space or quote"},
		{"slack", `"slack_teams": "a\u0000"`, "no space or quote"},
		{"slack", `"slack_teams": null`, "must be"},
		{"slack", `"slack_teams": 5`, "put it in quotes"},
		{"slack", `"slack_teams": "` + strings.Repeat("a", 2001) + `"`, "limit of 2000"},
		{"cve_metadata", `"cve_metadata_src": "nvd"`, "must be a list"},
		{"cve_metadata", `"cve_metadata_src": ["nvd", "other"]`, "one of nvd, epss"},
		{"okta", `"okta_org_id": "elsewhere.example/"`, "the name of a host"},
	} {
		testkit.ErrorSays(t, cartography.Policy{}.Check(request(t, c[0], c[1])), c[2])
	}
	for module, isAllowed := range map[string]bool{"github": true, "analysis": true, "create-indexes": true, "aws": false} {
		testkit.Equal(t, cartography.Policy{Enabled: []string{"github"}}.Check(cartography.Run{Module: module}) == nil, isAllowed)
	}
}

func TestWhereACredentialMayBeSent(t *testing.T) {
	policy := cartography.Policy{AllowedHosts: []string{"git.acme.test", "*.corp.test", "http://plain.test:8080", "jamf=jamf.acme.test"}}
	testkit.Must(t, policy.Validate())
	for want, addresses := range map[bool]string{
		true: "https://gitlab.com https://gitlab.com/ https://git.acme.test/sub https://GIT.acme.test:443 https://a.b.corp.test http://plain.test:8080",
		false: `http://gitlab.com https://gitlab.com:8443 https://gitlab.com/someone https://gitlab.com.other.test https://gitlab.com@other.test https://jamf.acme.test
			http://git.acme.test https://git.acme.test:444 https://git.acme.test.other.test https://git.acme.test\@other.test https://other.test#.corp.test
			https://other.test/.corp.test https://other.test?.corp.test https://notcorp.test https://corp.test git.acme.test file:///etc/passwd`,
	} {
		for address := range strings.FieldsSeq(addresses) {
			run, _ := cartography.ParseRun("gitlab", "gitlab_url="+address)
			if err := policy.Check(run); (err == nil) != want {
				t.Errorf("%s: %v", address, err)
			}
		}
	}
	testkit.Must(t, policy.Check(request(t, "jamf", `"jamf_base_uri": "https://jamf.acme.test"`)))
	testkit.Must(t, policy.Check(request(t, "okta", `"okta_org_id": "acme", "okta_base_domain": "corp.test"`)))
	testkit.ErrorSays(t, policy.Check(request(t, "okta", `"okta_org_id": "other"`)), "to https://other.okta.com")
	testkit.ErrorSays(t, policy.Check(request(t, "okta", `"okta_org_id": "a", "okta_base_domain": "git.acme.test"`)), "to https://a.git.acme.test")
	testkit.ErrorSays(t, policy.Check(request(t, "okta", `"okta_org_id": "a", "okta_base_domain": "other.test#.corp.test"`)), "of the form")
	for _, entry := range []string{"*", "gitlub=a.test", "user@a.test", "https://a.test/path"} {
		if (cartography.Policy{AllowedHosts: []string{entry}}).Validate() == nil {
			t.Errorf("%s was taken", entry)
		}
	}
}
