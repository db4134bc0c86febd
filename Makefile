# As typed: make would otherwise expand a "$" in a path.
override REPO := $(value REPO)
override FINDINGS := $(value FINDINGS)
export REPO FINDINGS

GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

.PHONY: run test test-all race lint bench build

## run: fix the bundled sample, or REPO with FINDINGS
run: build
	@sh internal/scripts/setup.sh git bwrap socat
	@sh internal/scripts/run.sh build/cofferdam build/sample

## test: run all but the heaviest tests
test:
	@sh internal/scripts/setup.sh git bwrap socat node npm ssh-keygen
	go test -short ./...

## test-all: run those too
test-all: test
	go test -timeout 20m -run AFaultAtEachCall ./remediation/github

## race: run the tests of make test under the race detector
race:
	@sh internal/scripts/setup.sh git bwrap socat node npm ssh-keygen gcc
	go test -race -short -timeout 20m ./...

## lint: type-check and lint all code, tests too
lint:
	go vet ./...
	go run $(GOLANGCI_LINT) run

## bench: compare one fix with the bare commands, and count the rate limit that watching spends
bench:
	@sh internal/scripts/setup.sh git bwrap socat node npm ssh-keygen
	go test -run '^$$' -bench . -benchtime 10x ./cmd/cofferdam
	go test -run '^$$' -bench . -benchtime 2x ./githubchecks

build:
	@go build -o build/cofferdam ./cmd/cofferdam
