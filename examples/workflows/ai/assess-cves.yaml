# Each run pays for every repository again, so give it a slow schedule.
workflows:
  - name: Assess CVEs
    schedule: {type: daily, days_of_week: [0], hour: 6}
    stages:
      - activities:
          - type: query
            output: cves
            parameters:
              cypher: |
                MATCH (alert:GitHubDependabotAlert {state: 'open'})-[:FOUND_IN]->(repo:GitHubRepository)
                WHERE NOT coalesce(repo.archived, false)
                RETURN DISTINCT repo.fullname AS repo, alert.cve_id AS cve_id, alert.severity AS severity, alert.cvss_score AS score,
                  alert.dependency_package_name AS package, alert.first_patched_version AS patched_version, alert.advisory_summary AS summary
                ORDER BY coalesce(score, 0) DESC
      - activities:
          - {type: cve_repo_report, input: cves, output: reports}
