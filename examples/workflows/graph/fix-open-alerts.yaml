# Takes every open alert, however old. One that has its pull request is skipped,
# and one that loaded after the last run is picked up by the next.
workflows:
  - name: Fix open alerts
    watch_scans:
      - {grouptype: GitHubOrganization, syncedtype: GitHubOrganization}
    stages:
      - activities:
          - type: query
            output: alerts
            parameters:
              cypher: |
                MATCH (alert:GitHubDependabotAlert {state: 'open'})-[:FOUND_IN]->(repo:GitHubRepository)
                WHERE alert.dependency_package_name IS NOT NULL
                  AND alert.advisory_withdrawn_at IS NULL
                  AND NOT coalesce(repo.archived, false)
                  AND NOT coalesce(repo.disabled, false)
                RETURN DISTINCT
                  repo.fullname AS repo,
                  repo.defaultbranch AS default_branch,
                  alert.dependency_package_ecosystem AS ecosystem,
                  alert.dependency_package_name AS package,
                  alert.dependency_manifest_path AS manifest_path,
                  alert.vulnerable_version_range AS vulnerable_version_range,
                  alert.first_patched_version AS patched_version,
                  alert.advisory_ghsa_id AS ghsa_id,
                  alert.cve_id AS cve_id,
                  alert.severity AS severity
      - activities:
          - {type: cve_dependency_remediation, input: alerts, output: fixes}
