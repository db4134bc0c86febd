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
# Many tests wait for a server or a timer, so more packages run than there are cores, and those that wait most go first.
AT_ONCE = -p $$(($$(getconf _NPROCESSORS_ONLN) + 2))

.PHONY: run test test-all race lint cross bench build dist outside

## run: fix the bundled sample, or REPO with FINDINGS
run: build
	@sh internal/scripts/setup.sh git sandbox
	@sh internal/scripts/run.sh build/cofferdam build/sample

## test: run all tests but those named TestSlow…
test:
	@sh internal/scripts/setup.sh $(FOR_TESTS)
	go test $(AT_ONCE) -timeout 20m -skip '^TestSlow' ./workflow/... ./...

## test-all: run those too, with the real coding agents from npm
test-all: test
	go test $(AT_ONCE) -timeout 40m -run '^TestSlow' ./...

## race: run the tests of make test under the race detector, but for the packages that mostly wait on other programs or parse large files
race:
	@sh internal/scripts/setup.sh $(FOR_TESTS) gcc
	CGO_ENABLED=1 go test $(AT_ONCE) -race -skip '^TestSlow' -timeout 20m $$(go list ./... | grep -vE '/(npm|golang|python|readonly|agent|github|findings|openapi|cmd/.*|examples/.*)$$')

## lint: type-check and lint all code, tests too, and check that workflows are deterministic
lint:
	go vet ./...
	go run $(GOLANGCI_LINT) run
	go run $(WORKFLOWCHECK) -test=false ./workflow/...
	go run $(ACTIONLINT) examples/deploy/github-actions.yml

## cross: check that the binaries build for macOS and for Linux on arm64
cross:
	for os in darwin linux; do GOOS=$$os GOARCH=arm64 go build -gcflags='all=-N -l -dwarf=false' -ldflags=-s ./cmd/... || exit; done

## bench: compare fixes with the bare commands, count the rate limit that watching spends, and measure the key proxy and a large run
bench:
	@sh internal/scripts/setup.sh $(FOR_TESTS)
	go test -run '^$$' -bench OneFix -benchtime 20x ./cmd/cofferdam
	go test -run '^$$' -bench 'Large|Twenty' -benchtime 3x -timeout 30m ./cmd/cofferdam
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
