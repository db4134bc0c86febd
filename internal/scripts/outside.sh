#!/bin/sh
# outside.sh ARCHIVE: uses the last commit as a stranger would, from a git URL and then from its archive.
# Each time it installs the binaries, builds a program on the SDK, and has both fix the sample.
set -eu
checkout=$PWD archive=$PWD/$1 module=$(go list -m) commit=$(git rev-parse HEAD) scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GOWORK=off GOFLAGS=-ldflags=-s

# expect COUNT TEXT COMMAND...: the command has to succeed, and print that many lines that begin with the text.
expect() {
	count=$1 text=$2
	shift 2
	HOME=$(mktemp -d "$scratch/home.XXXXXX") GOENV=$(go env GOENV) "$@" >out
	cat out
	test "$(grep -c "^$text" out)" = "$count"
}

# begin NAME: enters a new module that holds the example, and has binaries installed there.
begin() {
	echo "== From $1"
	mkdir "$scratch/$1" && cd "$scratch/$1"
	export GOBIN="$PWD/bin"
	cp "$checkout/examples/fixrepo/main.go" .
	go mod init example.test/service
}

fix_the_sample() {
	go mod tidy
	go build -o service .
	test "$(ls bin)" = "$(ls "$checkout/cmd" | grep -v internal)"
	bin/cofferdam version
	expect 3 "fixed " sh "$checkout/internal/scripts/run.sh" bin/cofferdam by-command
	git clone -q by-command by-sdk
	expect 3 "fixed " ./service by-sdk "$checkout/internal/sample/findings.json"
}

git init -q --bare "$scratch/origin.git"
git -C "$scratch/origin.git" fetch -q --update-shallow "$checkout" HEAD:refs/heads/main
git -C "$scratch/origin.git" symbolic-ref HEAD refs/heads/main
begin git
(
	export GOPRIVATE="$module" GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$scratch/origin.git.insteadOf" GIT_CONFIG_VALUE_0="https://$module"
	# This also refuses a go.mod that has a replace directive.
	go install "$module/cmd/...@$commit"
	go get "$module@$commit"
	fix_the_sample
)

begin archive
mkdir "$scratch/source"
tar -xzf "$archive" -C "$scratch/source" --strip-components=1
go -C "$scratch/source" install ./cmd/...
go mod edit -replace "$module=$scratch/source"
fix_the_sample
