# As typed: make would otherwise expand a "$" in a path.
override REPO := $(value REPO)
override FINDINGS := $(value FINDINGS)
export REPO FINDINGS

GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

.PHONY: run test race lint bench build

## run: fix the bundled sample, or REPO with FINDINGS
run: build
	@sh internal/scripts/setup.sh git bwrap socat
	@sh internal/scripts/run.sh build/cofferdam build/sample

## test: run every test
test:
	@sh internal/scripts/setup.sh git bwrap socat node npm
	go test ./...

## race: run the tests under the race detector
race:
	@sh internal/scripts/setup.sh git bwrap socat node npm gcc
	go test -race -timeout 20m ./...

## lint: type-check and lint all code, tests too
lint:
	go vet ./...
	go run $(GOLANGCI_LINT) run

## bench: compare one fix with the bare commands
bench:
	@sh internal/scripts/setup.sh git bwrap socat node npm
	go test -run '^$$' -bench . -benchtime 10x ./cmd/cofferdam

build:
	@go build -o build/cofferdam ./cmd/cofferdam
