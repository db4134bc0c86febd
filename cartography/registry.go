package cartography

// aws is how a module finds its AWS credentials.
var aws = renamed(`AWS_PROFILE AWS_REGION AWS_DEFAULT_REGION AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE
	AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN AWS_ROLE_ARN AWS_WEB_IDENTITY_TOKEN_FILE
	AWS_CONTAINER_CREDENTIALS_RELATIVE_URI AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_EC2_METADATA_SERVICE_ENDPOINT`)

// registry is all that can ever be run, with each module's arguments in their order.
//
// The operator alone decides the fixed arguments and the variables: required,
// optional and renamed. A workflow's author can set the rest. Whatever decides
// where a credential is sent must be an address or a host, and no path may be a parameter.
var registry = map[string][]item{
	"aibom": {fixed("--aibom-source=/etc/cartography/reports/aibom")},
	"airbyte": {
		required("airbyte-client-secret", "AIRBYTE_CLIENT_SECRET"), text("airbyte_client_id"),
		address("airbyte_api_url").or("https://api.airbyte.com/v1"),
	},
	"analysis":  {fixed("--analysis-job-directory=/etc/cartography/analysis")},
	"anthropic": {required("anthropic-apikey", "ANTHROPIC_API_KEY")},
	"aws": {
		fixed("--permission-relationships-file=/etc/cartography/permission_relationships.yaml"), aws, flag("aws_sync_all_profiles").or("true"),
		shaped("aws_regions", `[a-z0-9,-]+`), shaped("aws_organization_account_ids", `[0-9,]+`), flag("aws_best_effort_mode"),
		number("aws_cloudtrail_management_events_lookback_hours", 0), shaped("aws_requested_syncs", `[a-z0-9_,:-]+`),
		oneOf("aws_guardduty_severity_threshold", "LOW MEDIUM HIGH CRITICAL"), number("experimental_aws_inspector_batch", 0).or("1000"),
		number("aws_tagging_api_cleanup_batch", 0).or("1000"),
	},
	"azure": {
		optional("azure-client-secret", "AZURE_CLIENT_SECRET"),
		fixed("--azure-permission-relationships-file=/etc/cartography/azure_permission_relationships.yaml"),
		flag("azure_sync_all_subscriptions"), flag("azure_sp_auth"), text("azure_tenant_id"), text("azure_client_id"),
		text("azure_subscription_id"),
	},
	"bigfix": {required("bigfix-password", "BIGFIX_PASSWORD"), text("bigfix_username"), address("bigfix_root_url")},
	"circleci": {
		required("circleci-token", "CIRCLECI_TOKEN"), address("circleci_base_url").or("https://circleci.com/api/v2"),
		text("circleci_project_slugs"),
	},
	"cloudflare":     {required("cloudflare-token", "CLOUDFLARE_TOKEN")},
	"create-indexes": {},
	"crowdstrike": {
		required("crowdstrike-client-id", "CROWDSTRIKE_CLIENT_ID"), required("crowdstrike-client-secret", "CROWDSTRIKE_CLIENT_SECRET"),
		address("crowdstrike_api_url"),
	},
	"cve": {
		fixed("--cve-enabled"), optional("cve-api-key", "NIST_NVD_TOKEN"),
		address("nist_cve_url").or("https://services.nvd.nist.gov/rest/json/cves/2.0/"),
	},
	"cve_metadata": {optional("cve-metadata-nist-api-key", "NIST_NVD_TOKEN"), someOf("cve_metadata_src", "nvd epss")},
	"databricks": {
		optional("databricks-token", "DATABRICKS_TOKEN"), optional("databricks-client-secret", "DATABRICKS_CLIENT_SECRET"),
		optional("databricks-account-client-secret", "DATABRICKS_ACCOUNT_CLIENT_SECRET"), address("databricks_workspace_url"),
		text("databricks_client_id"), text("databricks_account_id"),
		address("databricks_account_host").or("https://accounts.cloud.databricks.com"), text("databricks_account_client_id"),
	},
	"digitalocean": {required("digitalocean-token", "DIGITALOCEAN_TOKEN")},
	"docker_scout": {fixed("--docker-scout-source=/etc/cartography/reports/docker-scout")},
	"duo":          {required("duo-api-key", "DUO_API_KEY"), required("duo-api-secret", "DUO_API_SECRET"), host("duo_api_hostname")},
	"gcp": {
		fixed("--gcp-permission-relationships-file=/etc/cartography/gcp_permission_relationships.yaml"),
		renamed("GOOGLE_APPLICATION_CREDENTIALS GOOGLE_CLOUD_PROJECT CLOUDSDK_CONFIG"), shaped("gcp_requested_syncs", `[a-z0-9_,:-]+`),
	},
	"github": {required("github-config", "GITHUB_CONFIG"), number("github_commit_lookback_days", 0).or("30")},
	"gitlab": {
		required("gitlab-token", "GITLAB_TOKEN"), address("gitlab_url").or("https://gitlab.com"), number("gitlab_organization_id", 0),
		number("gitlab_commits_since_days", 0).or("90"),
	},
	"googleworkspace": {
		required("googleworkspace-tokens", "GOOGLEWORKSPACE_GOOGLE_APPLICATION_CREDENTIALS"),
		oneOf("googleworkspace_auth_method", "delegated oauth default").or("delegated"),
	},
	"gsuite": {
		required("gsuite-tokens", "GSUITE_GOOGLE_APPLICATION_CREDENTIALS"),
		oneOf("gsuite_auth_method", "delegated oauth default").or("delegated"),
	},
	"jamf":      {required("jamf-password", "JAMF_PASSWORD"), address("jamf_base_uri"), text("jamf_user")},
	"jumpcloud": {required("jumpcloud-api-key", "JUMPCLOUD_API_KEY"), text("jumpcloud_org_id")},
	"kandji":    {required("kandji-token", "KANDJI_TOKEN"), address("kandji_base_uri"), text("kandji_tenant_id")},
	"keycloak": {
		required("keycloak-client-secret", "KEYCLOAK_CLIENT_SECRET"), text("keycloak_client_id"), address("keycloak_url"),
		text("keycloak_realm").or("master"),
	},
	"kubernetes": {fixed("--k8s-kubeconfig=/etc/cartography/kube.config"), aws, text("managed_kubernetes")},
	"lastpass":   {required("lastpass-cid", "LASTPASS_CID"), required("lastpass-provhash", "LASTPASS_PROVHASH")},
	"microsoft":  {required("microsoft-client-secret", "MICROSOFT_CLIENT_SECRET"), text("microsoft_tenant_id"), text("microsoft_client_id")},
	"oci":        {renamed("OCI_CONFIG_FILE OCI_CONFIG_PROFILE OCI_CLI_AUTH OCI_CLI_REGION"), flag("oci_sync_all_profiles")},
	"okta": {
		required("okta-api-key", "OKTA_API_KEY"), host("okta_org_id").below("okta_base_domain"),
		shaped("okta_base_domain", hostPattern).or("okta.com"),
		text("okta_saml_role_regex").or(`^aws\#\S+\#(?{{role}}[\w\-]+)\#(?{{accountid}}\d+)$`),
	},
	"ontology":  {text("ontology_users_source"), text("ontology_devices_source")},
	"openai":    {required("openai-apikey", "OPENAI_API_KEY"), text("openai_org_id")},
	"pagerduty": {required("pagerduty-api-key", "PAGERDUTY_API_KEY"), number("pagerduty_request_timeout", 0)},
	"salesforce": {
		optional("salesforce-client-secret", "SALESFORCE_CLIENT_SECRET"), optional("salesforce-private-key", "SALESFORCE_PRIVATE_KEY"),
		address("salesforce_login_url").or("https://login.salesforce.com"), text("salesforce_client_id"), text("salesforce_username"),
	},
	"scaleway": {required("scaleway-secret-key", "SCALEWAY_SECRET_KEY"), text("scaleway_org"), text("scaleway_access_key")},
	"semgrep": {
		optional("semgrep-app-token", "SEMGREP_APP_TOKEN"), fixed("--semgrep-oss-source=/etc/cartography/reports/semgrep"),
		text("semgrep_dependency_ecosystems"),
	},
	"sentinelone": {
		required("sentinelone-api-token", "SENTINELONE_API_TOKEN"), text("sentinelone_account_ids"), text("sentinelone_site_ids"),
		address("sentinelone_api_url"),
	},
	"sentry":    {required("sentry-token", "SENTRY_TOKEN"), text("sentry_org"), address("sentry_host").or("https://sentry.io")},
	"slack":     {required("slack-token", "SLACK_TOKEN"), text("slack_teams"), flag("slack_channels_memberships")},
	"snipeit":   {required("snipeit-token", "SNIPEIT_TOKEN"), address("snipeit_base_uri"), text("snipeit_tenant_id")},
	"socketdev": {required("socketdev-token", "SOCKETDEV_TOKEN")},
	"spacelift": {
		optional("spacelift-api-token", "SPACELIFT_API_TOKEN"), optional("spacelift-api-key-id", "SPACELIFT_API_KEY_ID"),
		optional("spacelift-api-key-secret", "SPACELIFT_API_KEY_SECRET"), aws, address("spacelift_api_endpoint"),
		text("spacelift_ec2_ownership_aws_profile"), text("spacelift_ec2_ownership_s3_bucket"), text("spacelift_ec2_ownership_s3_prefix"),
	},
	"subimage": {
		required("subimage-client-id", "SUBIMAGE_CLIENT_ID"), required("subimage-client-secret", "SUBIMAGE_CLIENT_SECRET"),
		address("subimage_tenant_url"), address("subimage_authkit_url").or("https://auth.subimage.io"),
	},
	"syft": {fixed("--syft-source=/etc/cartography/reports/syft")},
	"tailscale": {
		optional("tailscale-token", "TAILSCALE_TOKEN"), optional("tailscale-oauth-client-id", "TAILSCALE_OAUTH_CLIENT_ID"),
		optional("tailscale-oauth-client-secret", "TAILSCALE_OAUTH_CLIENT_SECRET"), text("tailscale_org"),
		address("tailscale_base_url").or("https://api.tailscale.com/api/v2"),
	},
	"tenable": {
		required("tenable-access-key", "TENABLE_ACCESS_KEY"), required("tenable-secret-key", "TENABLE_SECRET_KEY"), address("tenable_url"),
		text("tenable_tenant_id"), number("tenable_findings_lookback_days", 1).or("180"),
	},
	"trivy":   {fixed("--trivy-source=/etc/cartography/reports/trivy")},
	"ubuntu":  {fixed("--ubuntu-security-enabled"), address("ubuntu_security_api_url")},
	"vercel":  {required("vercel-token", "VERCEL_TOKEN"), text("vercel_team_id"), address("vercel_base_url").or("https://api.vercel.com")},
	"workday": {required("workday-api-password", "WORKDAY_API_PASSWORD"), address("workday_api_url"), text("workday_api_login")},
	"workos":  {required("workos-apikey", "WORKOS_API_KEY"), text("workos_client_id")},
}
