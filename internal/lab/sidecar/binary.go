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

// Build is a version of wanbridge: the hash of a commit, or Current. The functions of this package that
// have no receiver use Current.
type Build string

const (
	Current  Build = "" // this checkout, with the race detector if the caller has it
	Released Build = ReleasedCommit
)

func (b Build) String() string {
	switch b {
	case Current:
		return "current"
	case Released:
		return "released"
	}
	return string(b)
}

var (
	compiling sync.Mutex
	binaries  = map[Build]string{}
)

// Binary returns the path of the program, which is built once.
func (b Build) Binary(t lab.T) string {
	t.Helper()
	compiling.Lock()
	defer compiling.Unlock()
	if binaries[b] == "" {
		path, err := b.build()
		lab.Must(t, err)
		binaries[b] = path
	}
	return binaries[b]
}

// Binary returns the path of wanbridge.
func Binary(t lab.T) string {
	t.Helper()
	return Current.Binary(t)
}

func checkout() (dir string, err error) {
	root, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	return strings.TrimSpace(string(root)), nil
}

func (b Build) build() (path string, err error) {
	if b != Current {
		root, err := b.source()
		if err != nil {
			return "", err
		}
		return compile(root, "bin", false)
	}
	root, err := checkout()
	if err != nil {
		return "", err
	}
	info, _ := debug.ReadBuildInfo()
	race := slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	dir := filepath.Join("bin", "lab")
	if race {
		dir += "-race"
	}
	return compile(root, dir, race)
}

// compile builds a source tree into a directory of it. A fixed path lets the go command skip the
// link when nothing has changed.
func compile(root, dir string, race bool) (path string, err error) {
	path = filepath.Join(root, dir, "wanbridge")
	cmd := exec.Command("go", "build", "-C", root, fmt.Sprintf("-race=%t", race), "-buildvcs=false", "-o", path, "./cmd/wanbridge")
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build wanbridge in %s: %w\n%s", root, err, output)
	}
	return path, nil
}

// Command prepares any command of wanbridge, for a caller that gives it input or signals.
func Command(t lab.T, args ...string) *exec.Cmd {
	t.Helper()
	return Current.command(t, args...)
}

func (b Build) command(t lab.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), b.Binary(t), args...)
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
	return Current.Run(t, args...)
}

// Run runs a command of this build to its end.
func (b Build) Run(t lab.T, args ...string) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := b.command(t, args...)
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
