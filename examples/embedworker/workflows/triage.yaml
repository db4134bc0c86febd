workflows:
  - name: Triage
    stages:
      - activities:
          - type: findings_file
            output: findings
            parameters: {path: findings.json}
      - activities:
          - type: assign
            input: findings
            output: assigned
            parameters:
              rota: {acme/api: platform}
              fallback: security
      - activities:
          - type: log
            input: assigned
            output: logged
            parameters: {log_attrs: [repo, package, assignee]}
