package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestEveryShellGetsACompletionScript(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		script, failure := invoke(t.Context(), "completion", shell)
		if failure != "" || !strings.Contains(script, "__complete") {
			t.Errorf("%s: failure %q, script %.200q", shell, failure, script)
		}
		if shell != "bash" {
			continue
		}
		bash := exec.CommandContext(t.Context(), "bash")
		bash.Stdin = strings.NewReader(script + "\ncomplete -p wanbridge\n")
		if out, err := bash.CombinedOutput(); err != nil || !strings.Contains(string(out), "__start_wanbridge") {
			t.Errorf("bash did not register the completion: %s (%v)", out, err)
		}
	}
}

func TestCommandsAndFlagsComplete(t *testing.T) {
	t.Parallel()
	for typed, want := range map[string]string{"sta": "status\t", "status --wa": "--watch\t", "check --conf": "--config\t"} {
		if got, _ := invoke(t.Context(), strings.Fields("__complete "+typed)...); !strings.HasPrefix(got, want) {
			t.Errorf("%q completes to %q, want %q", typed, got, want)
		}
	}
}
