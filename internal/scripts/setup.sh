#!/bin/sh
# setup.sh PROGRAM...: installs those of the programs that are missing, with the system's package manager.
set -eu

packages=
for program; do
	command -v "$program" >/dev/null && continue
	case $program in
	bwrap) packages="$packages bubblewrap" ;;
	node) packages="$packages nodejs" ;;
	ssh-keygen) command -v apt-get >/dev/null && packages="$packages openssh-client" || packages="$packages openssh" ;;
	*) packages="$packages $program" ;;
	esac
done
[ -n "$packages" ] || exit 0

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

[ "$(uname)" = Linux ] || give_up "The sandbox needs Linux."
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
fi || give_up "The packages could not be installed."
