# Name your organisation, and then enable the schedule.
workflows:
  - name: Fix alerts
    enabled: false
    schedule: {type: hourly, interval_hours: 6}
    stages:
      - activities:
          - {type: dependabot_alerts, output: alerts, parameters: {org: acme}}
      - activities:
          - {type: cve_dependency_remediation, input: alerts, output: fixes}
