version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    misspell:
      ignore-rules: [spelt]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - {path: example_test\.go, linters: [gocritic], text: exitAfterDefer}
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/cofferdam/cofferdam]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
