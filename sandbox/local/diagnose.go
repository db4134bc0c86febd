package local

import (
	"fmt"
	"os"
	"strings"
)

func missingProgram(name string) error {
	packages := map[string]string{"bwrap": "bubblewrap", "setpriv": "util-linux", "node": "nodejs"}
	if provider, ok := packages[name]; ok {
		return fmt.Errorf("%s is not on PATH; install the %s package", name, provider)
	}
	return fmt.Errorf("%s is not on PATH; install it", name)
}

func readSysctl(name string) string {
	value, _ := os.ReadFile("/proc/sys/" + strings.ReplaceAll(name, ".", "/"))
	return strings.TrimSpace(string(value))
}

// cannotIsolate turns bubblewrap's complaint into its cause and the cure.
func cannotIsolate(complaint string, sysctl func(name string) string) error {
	says := func(text string) bool { return strings.Contains(strings.ToLower(complaint), text) }
	denied := says("not permitted") || says("permission")
	var advice string
	switch {
	case says("unknown option"):
		advice = "This bubblewrap is too old. Install version 0.5 or later."
	case sysctl("user.max_user_namespaces") == "0":
		advice = "User namespaces are switched off. Run: sudo sysctl -w user.max_user_namespaces=15000"
	case denied && sysctl("kernel.unprivileged_userns_clone") == "0":
		advice = "User namespaces are for root only. Run: sudo sysctl -w kernel.unprivileged_userns_clone=1"
	case denied && sysctl("kernel.apparmor_restrict_unprivileged_userns") == "1":
		advice = "AppArmor limits user namespaces, as it does on Ubuntu 23.10 and later. Allow them for bubblewrap alone:\n" +
			"  echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' | sudo tee /etc/apparmor.d/bwrap\n" +
			"  sudo apparmor_parser -r /etc/apparmor.d/bwrap"
	case denied && says("proc"):
		advice = "This looks like a container that masks parts of /proc. Start it with --security-opt systempaths=unconfined."
	case denied:
		advice = "The kernel or a container refuses new namespaces. Start a container with " +
			"--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined."
	default:
		return fmt.Errorf("bubblewrap could not set up the sandbox: %s", complaint)
	}
	return fmt.Errorf("bubblewrap could not set up the sandbox: %s\n%s", complaint, advice)
}
