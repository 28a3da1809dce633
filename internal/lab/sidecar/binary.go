package sidecar

import (
	"bytes"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// Binary returns the path of wanbridge, built once from this checkout, with the race detector if
// the caller has it.
func Binary(t lab.T) string {
	t.Helper()
	path, err := build()
	lab.Must(t, err)
	return path
}

var build = sync.OnceValues(func() (string, error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	dir := filepath.Join("bin", "lab")
	if race {
		dir += "-race"
	}
	// A fixed path lets the go command skip the link when nothing has changed.
	path := filepath.Join(strings.TrimSpace(string(root)), dir, "wanbridge")
	cmd := exec.Command("go", "build", fmt.Sprintf("-race=%t", race), "-buildvcs=false", "-o", path,
		"github.com/wanbridge/wanbridge/cmd/wanbridge")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build wanbridge: %w\n%s", err, output)
	}
	return path, nil
})

// Command prepares any command of wanbridge, for a caller that gives it input or signals.
func Command(t lab.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), Binary(t), args...)
	cmd.Env = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Run runs a command of wanbridge to its end.
func Run(t lab.T, args ...string) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := Command(t, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		lab.Must(t, err)
	}
	wantNoCrash(t, stderr.String())
	return Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

func wantNoCrash(t lab.T, output string) {
	t.Helper()
	for _, sign := range []string{"WARNING: DATA RACE", "\npanic: ", "\nfatal error: "} {
		if _, report, found := strings.Cut("\n"+output, sign); found {
			t.Errorf("wanbridge crashed or raced:\n%s%.8000s", sign, report)
		}
	}
}
