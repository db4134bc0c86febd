# Loads GitHub into the graph. The sync worker needs CARTOGRAPHY_GITHUB_CONFIG.
workflows:
  - name: Sync GitHub
    schedule: {type: hourly, interval_hours: 6}
    stages:
      - activities:
          - type: cartography_sync
            output: synced
            parameters:
              stop_on_failure: true
              timeout_minutes: 120
              module_runs:
                - module: create-indexes
                - module: github
                  params: {github_commit_lookback_days: 7}
    # Cartography marks a scan before it loads the alerts, so the watch alone would fix them one sync late.
    trigger_workflows: [Fix open alerts]
