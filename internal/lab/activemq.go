package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// ActiveMQVariable names the environment variable with the class path of an ActiveMQ Classic. That must
// have the module activemq-amqp, which Debian's package lacks.
const ActiveMQVariable = "WANBRIDGE_ACTIVEMQ"

// ActiveMQ is a broker that speaks AMQP 1.0 on loopback, asks for no login, and makes each queue that is named.
type ActiveMQ struct {
	Address string

	transformer string
	dir         string
	process     *Process
}

// StartActiveMQ starts a broker that lasts until t ends. Its transformer is "jms", as by default, or "raw", which keeps every type.
func StartActiveMQ(t T, transformer string) *ActiveMQ {
	t.Helper()
	if os.Getenv(ActiveMQVariable) == "" {
		t.Fatalf("set %s to the class path of an ActiveMQ, such as '/opt/activemq/lib/*:/opt/activemq/lib/optional/*'", ActiveMQVariable)
	}
	a := &ActiveMQ{Address: FreeAddress(), transformer: transformer, dir: TempDir(t)}
	a.start(t)
	t.Cleanup(func() { a.process.Kill() })
	return a
}

// Restart kills the broker, and starts it again on the same data.
func (a *ActiveMQ) Restart(t T) {
	t.Helper()
	a.process.Kill()
	a.start(t)
}

func (a *ActiveMQ) start(t T) {
	t.Helper()
	log, err := os.Create(filepath.Join(a.dir, "log"))
	Must(t, err)
	defer log.Close()
	cmd := exec.Command("java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", os.Getenv(ActiveMQVariable),
		"org.apache.activemq.console.command.ShellCommand", "start",
		fmt.Sprintf("broker:(amqp://%s?transport.transformer=%s)?useJmx=false", a.Address, a.transformer))
	cmd.Dir, cmd.Stdout, cmd.Stderr = a.dir, log, log
	a.process, err = StartProcess(cmd)
	Must(t, err)
	Until(t, "ActiveMQ to listen", func() error {
		if !a.process.Running() {
			said, _ := os.ReadFile(log.Name())
			t.Fatalf("ActiveMQ ended:\n%s", said)
		}
		return listening(a.Address)
	})
}
