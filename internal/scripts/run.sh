#!/bin/sh
# run.sh COFFERDAM DIR: fixes $REPO with $FINDINGS or OSV's or, given neither, a fresh copy of the sample in DIR.
set -eu
cofferdam=$1 copy=$2 sample=$(dirname "$0")/../sample

if [ -n "${REPO-}${FINDINGS-}" ]; then
	if [ -z "${REPO-}" ]; then
		echo "Say what to fix: make run REPO=path/or/url [FINDINGS=findings.json]" >&2
		exit 2
	fi
	# Not every shell expands the "~" in REPO=~/src.
	case $REPO in "~"/*) REPO=$HOME${REPO#"~"} ;; esac
	case ${FINDINGS-} in "~"/*) FINDINGS=$HOME${FINDINGS#"~"} ;; esac
	exec "$cofferdam" fix ${FINDINGS:+"--findings=$FINDINGS"} -- "$REPO"
fi

rm -rf "$copy"
mkdir -p "$copy"
cp "$sample"/repo/* "$copy"
(
	export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
	cd "$copy"
	git -c init.defaultBranch=main init -q
	git add .
	git -c user.name=Sample -c user.email=sample@localhost commit -qm "A service with vulnerable dependencies"
)
echo "Fixing the sample repository in $copy" >&2
"$cofferdam" fix "$copy" --findings "$sample/findings.json"
printf '\nSee the commits: git -C %s log --all --not HEAD --patch\n' "$copy" >&2
