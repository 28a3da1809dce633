package deploy_test

import (
	"os"
	"os/exec"
	"path/filepath"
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

func TestTheUnitStopsBeforeTheLocalBroker(t *testing.T) {
	t.Parallel()
	unit := write(t, t.TempDir(), "wanbridge.service", strings.ReplaceAll(read(t, "systemd/wanbridge.service"), "/usr/bin/wanbridge", wanbridge))
	dump := run(t, "env", "SYSTEMD_LOG_LEVEL=debug", "systemd-analyze", "verify", unit)
	if !strings.Contains(dump, "After: rabbitmq-server.service") || regexp.MustCompile(`(Wants|Requires): rabbitmq`).MatchString(dump) {
		t.Errorf("the unit must follow a broker, and need none:\n%s", dump)
	}
}

func TestReloadChecksTheFileWithTheVariablesThatTheSidecarHas(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "wanbridge"), 0o700); err != nil {
		t.Fatal(err)
	}
	unit := strings.NewReplacer("\\\n", " ", "$$", "$", "%t", dir, "/usr/bin/wanbridge", wanbridge, "/etc/wanbridge", dir).
		Replace(read(t, "systemd/wanbridge.service"))
	// These commands are quoted so that a shell splits them as systemd does.
	execute := func(key string, variables ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", regexp.MustCompile(`(?m)^` + key + `=(.*)`).FindStringSubmatch(unit)[1])
		cmd.Env = append([]string{"WANBRIDGE_SITE=eu"}, variables...)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}
	const old, added = `OLD=it's "$odd" text`, "ADDED=secret"
	if output, err := execute("ExecStartPre", old); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	for variable, want := range map[string]string{"OLD": "(1 at eu)", "ADDED": "needs a restart"} {
		write(t, dir, "wanbridge.yaml", `
clusters: {eu: {uri: "amqp://bridge@localhost", password: "${`+variable+`}"}}
links: [{name: a, from: {cluster: eu, queue: a}, to: {cluster: eu, queue: b}}]`)
		if output, err := execute("ExecReload", old, added); (err == nil) != (variable == "OLD") || !strings.Contains(output, want) {
			t.Errorf("with ${%s}: %v\n%s", variable, err, output)
		}
	}
}
