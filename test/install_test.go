//go:build dist

package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// installStep runs a shell script in a directory, and fails at its first failing command.
func installStep(t *testing.T, dir, script string, env ...string) {
	t.Helper()
	cmd := exec.Command("sh", "-exc", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// wantInstalledMoves writes a config, starts a sidecar with a shell command that takes $WANBRIDGE_SITE
// and $WANBRIDGE_ARGS, and sends messages through it, all far from the checkout.
func wantInstalledMoves(t *testing.T, binary, config, command string) {
	t.Helper()
	eu, us := euNode.VHost(t), usNode.VHost(t)
	eu.Queue("out", lab.Quorum)
	lab.Must(t, os.WriteFile(config, fmt.Appendf(nil, `
clusters: {eu: {uri: %q}, us: {uri: %q}}
links: [{name: payments, from: {cluster: eu, queue: out}, to: {cluster: us, queue: in}}]
`, eu.URI(), us.URI()), 0o644))
	defer os.Remove(config)

	address := lab.FreeAddress()
	cmd := exec.Command("sh", "-c", "exec "+command)
	cmd.Dir, cmd.Stderr = "/", t.Output()
	cmd.Env = append(os.Environ(), "WANBRIDGE_SITE=eu", "WANBRIDGE_ARGS=--listen="+address)
	process, err := lab.StartProcess(cmd)
	lab.Must(t, err)
	defer process.Kill()
	lab.Until(t, "`wanbridge status` to succeed", func() error { return exec.Command(binary, "status", address).Run() })

	ledger := lab.NewLedger()
	eu.Send(ledger, "out", 500)
	us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	process.Signal(syscall.SIGTERM)
	lab.Must(t, process.Wait())
}

func TestInstallFromAClone(t *testing.T) {
	checkout, err := filepath.Abs("..")
	lab.Must(t, err)
	dir := t.TempDir()
	installStep(t, dir, `git clone -q "file://$CHECKOUT" clone; go install -C clone ./cmd/wanbridge; rm -rf clone`, "CHECKOUT="+checkout, "GOBIN="+dir)

	binary, config := filepath.Join(dir, "wanbridge"), filepath.Join(dir, "wanbridge.yaml")
	wantInstalledMoves(t, binary, config, fmt.Sprintf("%q run --config=%q --site=$WANBRIDGE_SITE $WANBRIDGE_ARGS", binary, config))
}

// This test changes the machine for as long as it runs, and so needs root on Debian or the like.
func TestInstallFromARelease(t *testing.T) {
	for _, path := range []string{"/usr/bin/wanbridge", "/etc/wanbridge"} {
		if _, err := os.Stat(path); err == nil {
			t.Fatalf("%s exists: this test would replace a real installation", path)
		}
	}
	dist := t.TempDir()
	installStep(t, "..", "make dist", "DIST="+dist, "VERSION=v1.2.3", "PLATFORMS=linux/"+runtime.GOARCH)
	name := "NAME=wanbridge_1.2.3_linux_" + runtime.GOARCH
	installStep(t, dist, `sha256sum -c SHA256SUMS; grep -F $NAME.rpm SHA256SUMS
		tar xzf $NAME.tar.gz; $NAME/wanbridge version | grep -F v1.2.3`, name)

	t.Cleanup(func() {
		installStep(t, "/", "dpkg --purge wanbridge; userdel wanbridge; test ! -e /usr/bin/wanbridge; test ! -e /etc/wanbridge")
	})
	// The second time is an upgrade, which must keep the operator's settings.
	installStep(t, dist, `dpkg -i $NAME.deb; echo KEPT=1 >>/etc/default/wanbridge; dpkg -i $NAME.deb
		grep KEPT /etc/default/wanbridge; systemd-analyze verify wanbridge.service`, name)

	// There may be no systemd running, so the unit's own command is run as the unit's user.
	unit, err := os.ReadFile("/usr/lib/systemd/system/wanbridge.service")
	lab.Must(t, err)
	setting := func(key string) string {
		return strings.TrimPrefix(regexp.MustCompile(`(?m)^`+key+`=.*`).FindString(string(unit)), key+"=")
	}
	wantInstalledMoves(t, "/usr/bin/wanbridge", "/etc/wanbridge/wanbridge.yaml",
		fmt.Sprintf("setpriv --reuid=%[1]s --regid=%[1]s --init-groups --no-new-privs %s", setting("User"), setting("ExecStart")))
}
