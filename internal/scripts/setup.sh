#!/bin/sh
# setup.sh PROGRAM...: installs those of the programs that are missing, with the system's
# package manager. "venv" is Python's module. uv and temporal, which few systems have, go in build/tools.
# "sandbox" is bubblewrap, unless the settings choose another driver or a container engine can stand in.
set -eu

packages= tools= sandbox=
for program; do
	command -v "$program" >/dev/null && continue
	case $program in
	bwrap) packages="$packages bubblewrap" ;;
	node) packages="$packages nodejs" ;;
	ssh-keygen) command -v apt-get >/dev/null && packages="$packages openssh-client" || packages="$packages openssh" ;;
	venv) python3 -c 'import ensurepip, pip' 2>/dev/null || ! command -v apt-get >/dev/null || packages="$packages python3-venv python3-pip" ;;
	postgres) ls /usr/lib/postgresql/*/bin/postgres >/dev/null 2>&1 || packages="$packages postgresql" ;;
	sandbox) sandbox=${SANDBOX_DRIVER:-auto}${SANDBOX_API_KEY:+ with a key} ;;
	uv | temporal) tools="$tools $program" ;;
	*) packages="$packages $program" ;;
	esac
done

give_up() {
	echo "$1 Install these packages, then try again:$packages" >&2
	exit 1
}

as_root() {
	if [ "$(id -u)" = 0 ]; then
		"$@"
	else
		command -v sudo >/dev/null || give_up "This needs root, and there is no sudo."
		sudo "$@"
	fi
}

install_packages() {
	[ "$(uname)" = Linux ] || give_up "Packages are installed only on Linux."
	echo "Installing$packages" >&2
	# shellcheck disable=SC2086 # one word for each package
	if command -v apt-get >/dev/null; then
		# One dead source should not stop the install from the others.
		as_root apt-get update -qq || true
		as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
	elif command -v dnf >/dev/null; then
		as_root dnf install -y -q $packages
	elif command -v zypper >/dev/null; then
		as_root zypper --non-interactive install $packages
	elif command -v pacman >/dev/null; then
		as_root pacman -S --needed --noconfirm $packages
	elif command -v apk >/dev/null; then
		as_root apk add $packages
	else
		false
	fi
}

# Only the program itself is put on the PATH, and not the Python or the libraries beside it.
install_tool() {
	echo "Installing $1 in build/tools" >&2
	prefix=$PWD/build/tools/$1
	rm -rf "$prefix"
	if command -v micromamba >/dev/null; then
		micromamba create -y -q -p "$prefix" -c conda-forge "$(echo "$1" | sed s/temporal/temporalio-cli/)" >/dev/null
	elif [ "$1" = uv ]; then
		python3 -m venv "$prefix" && "$prefix/bin/python" -m pip install -q uv
	else
		fetched=$(go run ./workflow/devserver/internal/download) && mkdir -p "$prefix/bin" && cp "$fetched" "$prefix/bin/temporal"
	fi && mkdir -p build/tools/bin && ln -sf "../$1/bin/$1" "build/tools/bin/$1"
}

[ -z "$packages" ] || install_packages || give_up "The packages could not be installed."
case $sandbox in
local*) sh "$0" bwrap socat ;;
auto)
	if [ "$(uname)" != Linux ] || ! sh "$0" bwrap socat; then
		command -v "${SANDBOX_CONTAINER_ENGINE:-docker}" >/dev/null || command -v podman >/dev/null || {
			echo "Without bubblewrap, the sandbox needs Docker, Podman or a key of E2B in SANDBOX_API_KEY." >&2
			exit 1
		}
		echo "Going on with containers." >&2
	fi
	;;
esac
for tool in $tools; do
	if ! install_tool "$tool"; then
		echo "$tool could not be installed, so the tests that need it are skipped." >&2
		[ -z "${CI-}" ]
	fi
done
