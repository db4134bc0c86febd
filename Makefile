# As typed: make would otherwise expand a "$" in a path.
override REPO := $(value REPO)
override FINDINGS := $(value FINDINGS)
export REPO FINDINGS

GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
ACTIONLINT := github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
WORKFLOWCHECK := go.temporal.io/sdk/contrib/tools/workflowcheck@v0.6.0

# Nothing needs cgo, and with one setting the checks, the tests and the binaries share one compilation.
export CGO_ENABLED := 0

# Where the set-up puts a program that the system has no package for.
export PATH := $(PATH):$(CURDIR)/build/tools/bin
FOR_TESTS := git bwrap socat podman runc curl node npm ssh-keygen python3 venv uv temporal postgres

.PHONY: run test test-all race lint cross bench build dist outside

## run: fix the bundled sample, or REPO with FINDINGS
run: build
	@sh internal/scripts/setup.sh git sandbox
	@sh internal/scripts/run.sh build/cofferdam build/sample

## test: run all tests but those named TestSlow…
test:
	@sh internal/scripts/setup.sh $(FOR_TESTS)
	go test -timeout 20m -skip '^TestSlow' ./...

## test-all: run those too, with the real coding agents from npm
test-all: test
	go test -timeout 25m -run '^TestSlow' ./...

## race: run the tests of make test under the race detector, but for the packages that mostly wait on package managers
race:
	@sh internal/scripts/setup.sh $(FOR_TESTS) gcc
	CGO_ENABLED=1 go test -race -skip '^TestSlow' -timeout 20m $$(go list ./... | grep -vE '/(npm|golang|cmd/cofferdam|examples/.*)$$')

## lint: type-check and lint all code, tests too, and check that workflows are deterministic
lint:
	go vet ./...
	go run $(GOLANGCI_LINT) run
	go run $(WORKFLOWCHECK) -test=false ./workflow/...
	go run $(ACTIONLINT) examples/deploy/github-actions.yml

## cross: check that the binaries build for macOS and for Linux on arm64
cross:
	GOOS=darwin GOARCH=arm64 go build ./...
	GOOS=linux GOARCH=arm64 go build ./...

## bench: compare one fix with the bare commands, count the rate limit that watching spends, and measure the key proxy and a large run
bench:
	@sh internal/scripts/setup.sh $(FOR_TESTS)
	go test -run '^$$' -bench . -benchtime 10x ./cmd/cofferdam
	go test -run '^$$' -bench . -benchtime 2x ./githubchecks ./remediation/findings
	go test -run '^$$' -bench . -benchtime 1000x ./cmd/cofferdam-keyproxy
	go test -run '^$$' -bench . -benchtime 1x -timeout 1h ./workflow

## dist: pack the source of the last commit as build/cofferdam.tar.gz
dist:
	@mkdir -p build
	git archive --prefix=cofferdam/ --output=build/cofferdam.tar.gz HEAD

## outside: install and embed the last commit elsewhere, from a git URL and from that archive
outside: dist
	@sh internal/scripts/setup.sh git sandbox
	sh internal/scripts/outside.sh build/cofferdam.tar.gz

build:
	@go build -o build/ ./cmd/...
