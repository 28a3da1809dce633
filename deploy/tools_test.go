// Package deploy_test checks the deployment files with the real tools, as far as that can be done
// without a container engine, a Kubernetes cluster or a running systemd.
package deploy_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// wanbridge is the binary under test.
var wanbridge string

func TestMain(m *testing.M) { os.Exit(withBinary(m)) }

func withBinary(m *testing.M) int {
	dir, err := os.MkdirTemp("", "wanbridge-deploy")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	defer func() { _ = os.RemoveAll(dir) }()
	wanbridge = filepath.Join(dir, "wanbridge")
	if out, err := exec.Command("go", "build", "-C", "..", "-o", wanbridge, "./cmd/wanbridge").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "build wanbridge: %v\n%s", err, out)
		return 1
	}
	return m.Run()
}

// try runs a tool, and returns its standard output and error.
func try(t *testing.T, tool string, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	var out, diagnostics strings.Builder
	cmd := exec.CommandContext(t.Context(), tool, args...)
	cmd.Stdout, cmd.Stderr = &out, &diagnostics
	if err = cmd.Run(); errors.Is(err, exec.ErrNotFound) {
		t.Fatalf("%v: docs/testing.md lists the tools that these tests need", err)
	}
	return out.String(), diagnostics.String(), err
}

// run runs a tool that must succeed, and returns its standard output.
func run(t *testing.T, tool string, args ...string) string {
	t.Helper()
	stdout, stderr, err := try(t, tool, args...)
	if err != nil {
		t.Fatalf("%s %s: %v\n%s%s", tool, strings.Join(args, " "), err, stdout, stderr)
	}
	return stdout
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

// wantRunnable checks the arguments that a deployment gives the sidecar, and its config for the site that they name.
func wantRunnable(t *testing.T, args []string, config string) {
	t.Helper()
	// Flags are parsed before help is given, so an unknown one still fails.
	if help := run(t, wanbridge, append(args[:len(args):len(args)], "--help")...); !strings.Contains(help, "wanbridge run") {
		t.Errorf("%q is not the run command", args)
	}
	check := []string{"check", "--without-secrets", "--config", write(t, t.TempDir(), "wanbridge.yaml", config)}
	for _, arg := range args {
		if strings.HasPrefix(arg, "--site=") {
			check = append(check, arg)
		}
	}
	run(t, wanbridge, check...)
}
