package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// The administrator of every node.
const (
	User     = "guest"
	Password = "guest"
)

// Node is a RabbitMQ node. Its addresses are host:port on loopback, and survive a restart.
type Node struct {
	Name       string // of its cluster, as the broker reports it
	ErlangName string

	AMQP       string
	AMQPS      string // accepts a client certificate of the PKI, whose common name is the user for EXTERNAL
	Stream     string
	StreamTLS  string
	Management string
	PKI        PKI // issued the node's certificate, for localhost and 127.0.0.1

	Install      Install
	Dir          string
	EPMD         string
	Distribution string

	process *Process // nil in a node that another process runs
}

// PID returns the process id of the node's Erlang VM.
func (n *Node) PID(t T) int {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(n.Dir, "pid"))
	Must(t, err)
	var pid int
	_, err = fmt.Sscan(string(text), &pid)
	Must(t, err)
	return pid
}

// SaveQueues lets new quorum queues survive Kill. A node writes their names to disk up to a second after
// it has declared them, and a queue whose name is missing comes back with no leader.
func (n *Node) SaveQueues(t T) {
	t.Helper()
	n.Ctl(t, "eval", "[ok = dets:sync(Table) || Table <- dets:all()].")
}

// Kill ends the node with SIGKILL.
func (n *Node) Kill(t T) {
	t.Helper()
	if n.process == nil {
		t.Fatalf("node %s is shared: take one from a Pool to kill it", n.Name)
	}
	n.process.Kill()
}

// Restart kills the node if it is running, and starts it again on the same data.
func (n *Node) Restart(t T) {
	t.Helper()
	n.Kill(t)
	Must(t, n.boot(t.Context()))
}

// Ctl runs rabbitmqctl, which costs about a second of CPU, and returns its output.
func (n *Node) Ctl(t T, args ...string) string {
	t.Helper()
	output, err := n.command("rabbitmqctl", append([]string{"-q"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("rabbitmqctl %s on %s: %v\n%s", strings.Join(args, " "), n.Name, err, output)
	}
	return strings.TrimSpace(string(output))
}

// Resource is what a node can run short of.
type Resource string

// The resources that raise alarms.
const (
	Memory Resource = "memory"
	Disk   Resource = "disk"
)

// Alarm raises a resource alarm, which lasts until t ends or the returned function is called.
func (n *Node) Alarm(t T, resource Resource) (clearAlarm func()) {
	t.Helper()
	setting, alarming, normal := "set_vm_memory_high_watermark", "0", "0.6"
	if resource == Disk {
		setting, alarming, normal = "set_disk_free_limit", "1000000GB", "50MB"
	}
	n.Ctl(t, setting, alarming)
	raised := true
	clearAlarm = func() {
		if raised {
			raised = false
			n.Ctl(t, setting, normal)
		}
	}
	t.Cleanup(clearAlarm)
	return clearAlarm
}

// Log returns what the node has logged.
func (n *Node) Log() string {
	text, _ := os.ReadFile(filepath.Join(n.Dir, "log")) // empty before the first start
	return string(text)
}

func (n *Node) boot(ctx context.Context) error {
	log, err := os.OpenFile(filepath.Join(n.Dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := n.command("rabbitmq-server")
	cmd.Stdout, cmd.Stderr = log, log
	if n.process, err = StartProcess(cmd); err != nil {
		return err
	}
	// A busy machine can need several times Patience for a boot, so wait for as long as the node lives.
	for n.process.Running() && ctx.Err() == nil {
		if err = poll(ctx, n.readyOrDead); err == nil {
			break
		}
	}
	if !n.process.Running() {
		err = errors.New("it exited")
	}
	if err = errors.Join(err, ctx.Err()); err != nil {
		return fmt.Errorf("start node %s: %w\n%s", n.Name, err, n.Log())
	}
	return nil
}

func (n *Node) readyOrDead() error {
	if !n.process.Running() {
		return nil
	}
	for _, address := range []string{n.AMQPS, n.AMQP, n.Stream} {
		if err := listening(address); err != nil {
			return err
		}
	}
	return n.Call(http.MethodGet, "overview", nil, nil) // which can fail for a moment after the port opens
}

func listening(address string) error {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func (n *Node) command(script string, args ...string) *exec.Cmd {
	// Erlang's schedulers spin while they wait, which would starve everything else on a small machine.
	const erlangArgs = "+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}"
	in := func(name string) string { return filepath.Join(n.Dir, name) }
	cmd := exec.Command(filepath.Join(n.Install.Scripts, script), args...)
	cmd.Dir = n.Dir
	cmd.Env = []string{
		"PATH=" + n.Install.Erlang + ":" + os.Getenv("PATH"),
		"HOME=" + n.Dir,
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + portOf(n.EPMD),
		"RUNNING_UNDER_SYSTEMD=true", // makes the script exec the VM, so that a signal reaches it
		"RABBITMQ_NODENAME=" + n.ErlangName,
		"RABBITMQ_DIST_PORT=" + portOf(n.Distribution),
		"RABBITMQ_CONF_ENV_FILE=" + in("rabbitmq-env.conf"),
		"RABBITMQ_CONFIG_FILE=" + in("rabbitmq.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE=" + in("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + in("enabled_plugins"),
		"RABBITMQ_MNESIA_BASE=" + in("data"),
		"RABBITMQ_LOG_BASE=" + n.Dir,
		"RABBITMQ_LOGS=-",
		"RABBITMQ_PID_FILE=" + in("pid"),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + erlangArgs,
		"RABBITMQ_CTL_ERL_ARGS=" + erlangArgs,
	}
	return cmd
}
