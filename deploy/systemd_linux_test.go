package deploy_test

import (
	"regexp"
	"strings"
	"testing"
)

func TestTheUnitIsValidAndHardened(t *testing.T) {
	t.Parallel()
	text := read(t, "systemd/wanbridge.service")
	// systemd wants the program to exist.
	unit := write(t, t.TempDir(), "wanbridge.service", strings.ReplaceAll(text, "/usr/bin/wanbridge", wanbridge))
	// An unknown key is only a warning, so any word about the unit fails.
	if stdout, stderr, err := try(t, "systemd-analyze", "verify", unit); err != nil || strings.Contains(stdout+stderr, "wanbridge") {
		t.Errorf("verify: %v\n%s%s", err, stdout, stderr)
	}
	run(t, "systemd-analyze", "security", "--offline=true", "--threshold=15", unit) // an exposure of 1.5 out of 10

	command := regexp.MustCompile(`(?m)^ExecStart=\S+ (.*)`).FindStringSubmatch(text)[1]
	for _, site := range []string{"", "eu"} {
		args := strings.NewReplacer("${WANBRIDGE_SITE}", site, "$WANBRIDGE_ARGS", "").Replace(command)
		wantRunnable(t, strings.Fields(args), read(t, sharedFile))
	}
}
