# Copy this to .github/workflows/ to fix a repository's Dependabot alerts each morning.
name: Cofferdam

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

# The job's own token cannot read alerts, and its pull requests would start no CI.
permissions: {}

concurrency: cofferdam

jobs:
  fix:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          cache: false

      - name: Install
        run: |
          sudo apt-get update
          sudo apt-get install -y bubblewrap socat
          # Ubuntu lets only the programs that AppArmor names make user namespaces.
          echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' | sudo tee /etc/apparmor.d/bwrap
          sudo apparmor_parser -r /etc/apparmor.d/bwrap
          go install github.com/cofferdam/cofferdam/cmd/cofferdam@latest

      - name: Fix
        env:
          REMEDIATION_GITHUB_TOKEN: ${{ secrets.COFFERDAM_TOKEN }}
        run: cofferdam fix "$GITHUB_REPOSITORY"
