package test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

var (
	// A tutorialStep is the file or a script, and the output that the page shows before the next step, if any.
	tutorialStep = regexp.MustCompile("(?s)```(yaml|sh)\n(.*?)```\n(?:[^`]|`[^`])*(?:```text\n(.*?)```)?")
	// onlyLooks matches the scripts that change nothing, which a reader may repeat until the link has caught up.
	onlyLooks = regexp.MustCompile(`^wanbridge status |/get"|/metrics `)
)

// TestTutorialDoesWhatItSays follows docs/tutorial.md with only its addresses replaced, the vhost among them.
func TestTutorialDoesWhatItSays(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/tutorial.md")
	lab.Must(t, err)
	listen := lab.FreeAddress()
	vhost := "tutorial-" + strings.TrimPrefix(listen, "127.0.0.1:")
	t.Cleanup(func() {
		for _, node := range []*lab.Node{euNode, usNode} {
			_ = node.Call(http.MethodDelete, "vhosts/"+vhost, nil, nil) // already gone if the last step ran
		}
	})
	steps := tutorialStep.FindAllStringSubmatch(strings.NewReplacer(
		"localhost:5672", euNode.AMQP, "localhost:15672", euNode.Management,
		"localhost:5673", usNode.AMQP, "localhost:15673", usNode.Management,
		"127.0.0.1:9720", listen, "tutorial", vhost,
	).Replace(string(page)), -1)

	dir, bin := t.TempDir(), filepath.Dir(sidecar.Binary(t))
	variables := steps[0][2] // later scripts run in the reader's same shell, so each gets these again
	shell := func(script string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), "sh", "-ec", variables+script)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}
		return cmd
	}

	var compared int
	for _, step := range steps[1:] {
		language, script, shown := step[1], step[2], step[3]
		if shown != "" {
			compared++
		}
		run := func() error {
			output, err := shell(script).CombinedOutput()
			if wantFailure := strings.Contains(shown, "1 error"); (err != nil) != wantFailure {
				return fmt.Errorf("%sended with %v, want failure: %t\n%s", script, err, wantFailure, output) //nolint:errorlint // err may be nil
			}
			return showsLines(string(output), shown)
		}
		switch {
		case language == "yaml":
			lab.Must(t, os.WriteFile(filepath.Join(dir, "wanbridge.yaml"), []byte(script), 0o600))
		case strings.HasPrefix(script, "wanbridge run "):
			process, err := lab.StartProcess(shell("exec 2>log\nexec " + script))
			lab.Must(t, err)
			t.Cleanup(process.Kill)
			lab.Until(t, "the sidecar's log", func() error {
				log, _ := os.ReadFile(filepath.Join(dir, "log")) // missing until the shell has started
				return showsLines(string(log), shown)
			})
		case onlyLooks.MatchString(script):
			lab.Until(t, script, run)
		default:
			lab.Must(t, run())
		}
	}
	if shown := strings.Count(string(page), "```text"); compared != shown || shown == 0 {
		t.Errorf("compared %d of the %d outputs on the page", compared, shown)
	}
}

// showsLines checks that each line shown is a whole line of the output. "…" stands for any text, and columns may have any width.
func showsLines(output, shown string) error {
	for line := range strings.Lines(shown) {
		pattern := strings.NewReplacer(" ", " +", "…", ".*").Replace(regexp.QuoteMeta(strings.Join(strings.Fields(line), " ")))
		if !regexp.MustCompile("(?m)^ *" + pattern + "$").MatchString(output) {
			return fmt.Errorf("the page shows\n%sbut the output is\n%s", line, output)
		}
	}
	return nil
}
