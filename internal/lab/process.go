package lab

import (
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// Process is a child that cannot outlive this process, even one that panics or is killed.
type Process struct {
	cmd      *exec.Cmd
	watchdog *exec.Cmd
	lifeline io.Closer
	done     chan struct{}
	err      error
}

// StartProcess starts cmd in a new process group, beside a shell that kills the group as soon as
// our end of its standard input closes.
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	watchdog := exec.Command("sh", "-c", "read _; kill -s KILL 0")
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := watchdog.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := watchdog.Start(); err != nil {
		return nil, fmt.Errorf("start a watchdog: %w", err)
	}
	p := &Process{cmd: cmd, watchdog: watchdog, lifeline: lifeline, done: make(chan struct{})}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: watchdog.Process.Pid}
	if err := cmd.Start(); err != nil {
		p.endGroup()
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	go func() {
		p.err = cmd.Wait()
		p.endGroup()
		close(p.done)
	}()
	return p, nil
}

func (p *Process) endGroup() {
	_ = p.lifeline.Close()
	_ = p.watchdog.Wait() // it always dies of its own signal
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill sends SIGKILL and waits for the end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Running reports whether the process has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Wait waits for the end, and returns nil for exit status 0.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}
