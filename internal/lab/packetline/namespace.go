package packetline

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// leftBehind is set, in the environment of a process that Isolate has started, to the namespace that it left.
const leftBehind = "WANBRIDGE_OUTER_NETWORK"

var errNotIsolated = errors.New("the process has no network namespace of its own")

// unavailable says why this process can have no line.
var unavailable = errNotIsolated

// Available returns nil if New can make a line, and otherwise why not.
func Available() error { return unavailable }

// Isolate starts the program again in a network namespace of its own, where it can reach nothing but
// what it starts itself. Call it first in main, with RabbitMQ installed. Where that cannot be done, the
// program carries on as it is, and Available says why.
func Isolate() {
	namespace, _ := os.Readlink("/proc/self/ns/net")
	if outer := os.Getenv(leftBehind); outer != "" && outer != namespace {
		unavailable = errors.Join(ip("link", "set", "lo", "up"), sysctl("net/ipv4/tcp_congestion_control", "reno"))
		return
	}
	if output, err := exec.Command("unshare", "--net", "ip", "tuntap", "add", "mode", "tun").CombinedOutput(); err != nil {
		unavailable = fmt.Errorf("a line that carries packets needs root, iproute2 and a TUN device: %w %s", err, output)
		return
	}
	unshare, _ := exec.LookPath("unshare")
	self, _ := os.Executable()
	// Brokers that are already running are outside the namespace.
	_ = errors.Join(os.Unsetenv("WANBRIDGE_LAB"), os.Setenv(leftBehind, namespace))
	unavailable = syscall.Exec(unshare, append([]string{unshare, "--net", self}, os.Args[1:]...), os.Environ())
}

func ip(args ...string) error {
	if output, err := exec.Command("ip", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("ip %q: %w: %s", args, err, output)
	}
	return nil
}

// sysctl changes a setting of this namespace alone.
func sysctl(name, value string) error { return os.WriteFile("/proc/sys/"+name, []byte(value), 0) }
