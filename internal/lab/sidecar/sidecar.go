// Package sidecar runs the real wanbridge binary and watches it from outside.
package sidecar

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// Sidecar is a `wanbridge run` process. When its T ends it is killed, a race or panic in its log
// fails the T, and the end of the log is shown if the T has failed.
type Sidecar struct {
	*lab.Process
	Build   Build  // what Restart and Run use
	Config  string // the path of its file
	Address string // of its HTTP server

	t       lab.T
	args    []string
	logPath string
}

// WriteConfig writes YAML to a file in a new directory, and returns its path.
func WriteConfig(t lab.T, yaml string) string {
	t.Helper()
	path := filepath.Join(lab.TempDir(t), "wanbridge.yaml")
	lab.Must(t, os.WriteFile(path, []byte(yaml), 0o600))
	return path
}

// Start runs a sidecar on the YAML, with more arguments such as "--site", and waits for its HTTP server.
func Start(t lab.T, yaml string, args ...string) *Sidecar {
	t.Helper()
	return Current.Start(t, yaml, args...)
}

// Start runs a sidecar of this build.
func (b Build) Start(t lab.T, yaml string, args ...string) *Sidecar {
	t.Helper()
	return b.startFile(t, WriteConfig(t, yaml), args...)
}

// StartFile is Start for a file that exists.
func StartFile(t lab.T, config string, args ...string) *Sidecar {
	t.Helper()
	return Current.startFile(t, config, args...)
}

func (b Build) startFile(t lab.T, config string, args ...string) *Sidecar {
	t.Helper()
	s := &Sidecar{Build: b, Config: config, Address: lab.FreeAddress(), t: t, args: args, logPath: filepath.Join(lab.TempDir(t), "log")}
	t.Cleanup(s.finish)
	s.Restart()
	return s
}

// Restart starts the sidecar again with the same address and log, after killing it if it still runs.
func (s *Sidecar) Restart() {
	s.t.Helper()
	if s.Process != nil {
		s.Kill()
	}
	log, err := os.OpenFile(s.logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	lab.Must(s.t, err)
	defer log.Close()
	cmd := s.Build.command(s.t, append([]string{"run", "--config", s.Config, "--listen", s.Address}, s.args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Cancel = nil // it runs until cleanup, so that it can be stopped in good order after an interrupt
	s.Process, err = lab.StartProcess(cmd)
	lab.Must(s.t, err)
	lab.Until(s.t, "the sidecar to listen", func() error {
		_, err := s.get("/healthz")
		return err
	})
}

// Stop sends SIGTERM, and fails the T unless the sidecar exits with status 0.
func (s *Sidecar) Stop() {
	s.t.Helper()
	s.Signal(syscall.SIGTERM)
	select {
	case <-s.Done():
		lab.Must(s.t, s.Wait())
	case <-time.After(lab.Patience):
		s.Signal(syscall.SIGQUIT) // logs where it is stuck
		s.t.Fatalf("the sidecar ignored SIGTERM: %v", s.Wait())
	}
}

// Rewrite replaces the sidecar's file in one step, without telling it.
func (s *Sidecar) Rewrite(yaml string) {
	s.t.Helper()
	lab.Must(s.t, os.WriteFile(s.Config+".new", []byte(yaml), 0o600))
	lab.Must(s.t, os.Rename(s.Config+".new", s.Config))
}

// Reload replaces the sidecar's file, sends SIGHUP, and waits until that file is the one running.
func (s *Sidecar) Reload(yaml string) {
	s.t.Helper()
	s.Rewrite(yaml)
	s.Signal(syscall.SIGHUP)
	s.WaitConfig(yaml)
}

// Run runs another command of wanbridge with this sidecar's file.
func (s *Sidecar) Run(args ...string) Result {
	s.t.Helper()
	return s.Build.Run(s.t, append(args, "--config", s.Config)...)
}

// Log returns all that the sidecar has written.
func (s *Sidecar) Log() string {
	text, _ := os.ReadFile(s.logPath) // missing only if it never started
	return string(text)
}

// WaitLog waits until the log contains text.
func (s *Sidecar) WaitLog(text string) {
	s.t.Helper()
	lab.Eventually(s.t, "the log to say "+text, func() bool { return strings.Contains(s.Log(), text) })
}

func (s *Sidecar) finish() {
	if s.Process == nil {
		return
	}
	s.Kill()
	log := s.Log()
	wantNoCrash(s.t, log)
	if s.t.Failed() {
		const shown = 6000
		s.t.Logf("log of the %v sidecar %v:\n%s", s.Build, s.args, log[max(len(log)-shown, 0):])
	}
}
