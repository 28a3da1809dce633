package test

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// otherLink runs beside moveLink, with a destination connection of its own.
const otherLink = `{name: other, from: {cluster: eu, queue: other, declare: true}, to: {cluster: us, queue: other}}`

func TestReloadRestartsOnlyChangedLinksWithoutLossOrDuplicates(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource).withoutReports(), lab.NewLedger()
	s.narrow()
	s.eu.Queue("out", lab.Quorum)
	running := s.run(moveLink, otherLink)
	dials := s.line.Dials()
	stop := s.eu.Flow(ledger, withRate(noise("", "out", lab.Forever), 300))

	const reloads = 3
	for i := range reloads {
		waitForwarded(running, "move", running.Link("move").ForwardedMessages+200)
		running.Reload(s.file(withKeys(moveLink, fmt.Sprintf("max_prefetch: %d", 1000+i)), otherLink))
		lab.Eventually(t, "the changed link to dial", func() bool { return s.line.Dials() > dials+i })
	}
	stop()
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
	if got := s.line.Dials() - dials; got != reloads {
		t.Errorf("%d reloads of one link dialled %d times", reloads, got)
	}
}

func TestReloadAddsAndRemovesLinksAndLeaksNothing(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource).withoutReports()
	s.eu.Queue("out", lab.Classic)
	running := s.run(moveLink)
	running.WaitLink("move", "a first look at the source", func(l bridge.LinkStatus) bool { return l.LagKnown })
	goroutines := running.Metric("go_goroutines")

	const slack = 4 // for HTTP connections, and a consumer that had yet to start
	for range slack + 1 {
		running.Reload(s.file(moveLink, otherLink))
		running.WaitState("other", "running")
		running.Reload(s.file(moveLink))
		running.WaitLink("other", "to go", func(l bridge.LinkStatus) bool { return l.Name == "" })
	}
	lab.Until(t, "the removed link to leave nothing behind", func() error {
		if now := running.Metric("go_goroutines"); now > goroutines+slack || s.line.Connections() != 1 {
			return fmt.Errorf("%v goroutines have become %v, with %d connections", goroutines, now, s.line.Connections())
		}
		return nil
	})
	if metrics := running.Get("/metrics"); strings.Contains(metrics, `link="other"`) {
		t.Errorf("the removed link still has series:\n%s", metrics)
	}
}

func TestReloadFollowsTheFile(t *testing.T) {
	t.Parallel()
	s, dir := newSites(t, atSource), t.TempDir()
	s.eu.Queue("out", lab.Classic)
	path := filepath.Join(dir, "wanbridge.yaml")
	version := func(n int) string { return s.file(moveLink) + fmt.Sprintf("# version %d\n", n) }

	// This is how the kubelet updates a mounted ConfigMap.
	swap := func(yaml string) {
		data, err := os.MkdirTemp(dir, "..20")
		lab.Must(t, err)
		lab.Must(t, os.WriteFile(filepath.Join(data, "wanbridge.yaml"), []byte(yaml), 0o600))
		lab.Must(t, os.Symlink(filepath.Base(data), filepath.Join(dir, "..data_tmp")))
		lab.Must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
	}
	swap(version(0))
	lab.Must(t, os.Symlink("..data/wanbridge.yaml", path))
	running := sidecar.StartFile(t, path, "--site", "eu")

	for i, change := range []func(yaml string){
		swap,
		func(yaml string) { lab.Must(t, os.WriteFile(path, []byte(yaml), 0o600)) },
		running.Rewrite,
		func(yaml string) { // in a way that only a signal can reveal
			before, err := os.Stat(path)
			lab.Must(t, err)
			lab.Must(t, os.WriteFile(path, []byte(yaml), 0o600))
			lab.Must(t, os.Chtimes(path, before.ModTime(), before.ModTime()))
			running.Signal(syscall.SIGHUP)
		},
	} {
		yaml := version(i + 1)
		change(yaml)
		running.WaitConfig(yaml)
		running.WaitMetric(1, "wanbridge_config_info", fmt.Sprintf("hash=%x", sha256.Sum256([]byte(yaml))))
	}
}

func TestReloadOfABadFileLeavesEverythingRunning(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource).withoutReports(), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	running := s.run(moveLink)
	dials := s.line.Dials()

	running.Rewrite(s.file(withKeys(moveLink, "prefetch-count: 5")))
	running.WaitMetric(0, "wanbridge_config_last_reload_successful")
	running.WaitLog("prefetch-count")
	running.WaitConfig(s.file(moveLink))
	wantText(t, running.Status().ConfigError, "wanbridge.yaml:", "prefetch-count")
	s.eu.Send(ledger, "out", 200)
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)

	running.Rewrite(s.file(moveLink))
	running.WaitMetric(1, "wanbridge_config_last_reload_successful")
	if s.line.Dials() != dials {
		t.Error("the link was restarted")
	}
}

func TestWaitForConfigOutlastsABadFirstFile(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Queue("out", lab.Classic)
	s.eu.Send(ledger, "out", 200)
	running := sidecar.Start(t, s.file(withKeys(moveLink, "prefetch-count: 5")), "--site", "eu", "--wait-for-config")
	running.WaitMetric(0, "wanbridge_config_last_reload_successful")
	wantText(t, running.Status().ConfigError, "wanbridge.yaml:", "prefetch-count")

	running.Rewrite(s.file(moveLink))
	running.WaitConfig(s.file(moveLink))
	s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
}

func TestReloadUnbindsAsWellAsBinds(t *testing.T) {
	t.Parallel()
	s := newSites(t, atSource)
	s.eu.Exchange("events", "topic")
	bound := func(keys string) string { return strings.Replace(copyLink, `"#"`, keys, 1) }
	running := s.run(bound("kept, old"))

	running.Reload(s.file(bound("kept, new")))
	waitBound(t, s.eu.VHost, "kept", "new")

	// A sidecar that was not running when the file changed has only the broker to go by.
	running.Stop()
	running.Rewrite(s.file(bound("new")))
	running.Restart()
	waitBound(t, s.eu.VHost, "new")
}

func TestReloadOfBufferLimitsKeepsTheBufferAndGivesThePolicy(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Exchange("events", "topic")
	running := s.run(copyLink)
	s.line.Cut()
	s.eu.Publish(ledger, lab.Traffic{Exchange: "events", Key: "order", Count: 300})

	running.Reload(s.file(withKeys(copyLink, "buffer: {max_length: 5000}")))
	_, command, _ := strings.Cut(fmt.Sprint(waitNotice(running, "copy", "set_policy").Notices), "rabbitmqctl ")
	command, _, _ = strings.Cut(command, " . ")
	euNode.Ctl(t, strings.Fields(strings.ReplaceAll(command, "'", ""))...)
	lab.Eventually(t, "the policy to apply", func() bool {
		var queue struct {
			Policy map[string]any `json:"effective_policy_definition"`
		}
		err := euNode.Call("GET", s.eu.Path("queues", "wanbridge.copy"), nil, &queue)
		return err == nil && queue.Policy["max-length"] == 5000.0
	})

	s.line.Heal()
	s.drain(running, "copy", ledger)
	ledger.WantExactlyOnce(t)
}

func TestDrainingUnbindsDeliversTheRestAndSaysSo(t *testing.T) {
	t.Parallel()
	s, ledger := newSites(t, atSource), lab.NewLedger()
	s.eu.Exchange("events", "topic")
	running := s.run(copyLink)
	s.line.Cut()
	traffic := lab.Traffic{Exchange: "events", Key: "order", Count: 300}
	s.eu.Publish(ledger, traffic)

	running.Reload(s.file(withKeys(copyLink, "draining: true")))
	waitBound(t, s.eu.VHost)
	s.eu.Publish(lab.NewLedger(), traffic) // fails the test if it arrives
	s.line.Heal()
	waitReason(t, running, "copy", "running", "drained")
	s.us.WaitDepth("in", 300)
	s.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
}
