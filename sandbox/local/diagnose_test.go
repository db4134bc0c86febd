package local

import (
	"strings"
	"testing"
)

func TestDiagnosisNamesCauseAndCure(t *testing.T) {
	for _, c := range []struct{ complaint, sysctl, value, want string }{
		{"bwrap: setting up uid map: Permission denied", "kernel.apparmor_restrict_unprivileged_userns", "1", "apparmor_parser -r"},
		{"bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", "kernel.apparmor_restrict_unprivileged_userns", "1", "Ubuntu"},
		{"bwrap: No permissions to create new namespace", "kernel.unprivileged_userns_clone", "0", "unprivileged_userns_clone=1"},
		{"bwrap: Creating new namespace failed: No space left on device", "user.max_user_namespaces", "0", "max_user_namespaces=15000"},
		{"bwrap: Can't mount proc on /newroot/proc: Operation not permitted", "", "", "masks parts of /proc"},
		{"bwrap: Creating new namespace failed: Operation not permitted", "", "", "seccomp=unconfined"},
		{"bwrap: Unknown option --perms", "", "", "too old"},
	} {
		err := cannotIsolate(c.complaint, func(name string) string { return map[string]string{c.sysctl: c.value}[name] })
		if !strings.Contains(err.Error(), c.complaint) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %q, want the complaint and %q", err, c.want)
		}
	}
}
