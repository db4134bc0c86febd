# The labels are made up: put your own graph's in their place.
workflows:
  - name: Review dormant admins
    stages:
      - activities:
          - type: query
            output: stale_admins
            parameters:
              cypher: |
                MATCH (account:User {admin: true}) WHERE account.last_login < $cutoff
                RETURN account {.email, .last_login} AS details
              parameters: [{name: cutoff, value: "2026-01-01"}]
      - activities:
          - type: agent_chat
            input: stale_admins
            output: admin_review
            parameters:
              prompt: These administrators have not logged in lately. Sum up the risk in the report "Dormant admin review".
              session_title: Dormant admin review
              timeout_minutes: 10
