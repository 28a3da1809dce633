//go:build clients

// Package clients runs applications that use pika and Celery, unchanged, across the real binary.
// Its brokers have the event exchange.
package clients

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// python is Debian's, which has Debian's packages.
const python = "/usr/bin/python3"

var euNode, usNode *lab.Node

func TestMain(m *testing.M) {
	os.Exit(lab.Run("clients", func(t lab.T) {
		if out, err := script("-c", "import pika, celery").CombinedOutput(); err != nil {
			t.Fatalf("install python3-pika and python3-celery: %v\n%s", err, out)
		}
		lab.Must(t, flag.Set("test.parallel", "4"))
		flag.Parse()
		events := []string{"rabbitmq_event_exchange"}
		const otherFormat = "[{rabbitmq_event_exchange, [{protocol, amqp_1_0}]}]." // which versions before 4.1 ignore
		nodes := lab.Start(t, lab.Spec{Name: "eu", Plugins: events}, lab.Spec{Name: "us", Plugins: events, Advanced: otherFormat})
		euNode, usNode = nodes[0], nodes[1]
		if m.Run() != 0 {
			t.Errorf("failed")
		}
	}))
}

func script(arguments ...string) *exec.Cmd {
	return exec.Command(python, append([]string{"-B"}, arguments...)...)
}

// serve runs a script until the test ends, and waits until it consumes a queue.
func serve(t *testing.T, at *lab.VHost, queue string, arguments ...string) {
	t.Helper()
	var output bytes.Buffer
	command := script(arguments...)
	command.Stdout, command.Stderr = &output, &output
	process, err := lab.StartProcess(command)
	lab.Must(t, err)
	t.Cleanup(process.Kill)
	lab.Eventually(t, "a consumer on "+queue, func() bool {
		if !process.Running() {
			t.Fatalf("%s has ended:\n%s", arguments[0], &output)
		}
		state, _ := at.Inspect(queue)
		return state.Consumers > 0
	})
}

// answered runs a script that prints how many of its calls were answered.
func answered(t *testing.T, arguments ...string) int {
	t.Helper()
	var complaints bytes.Buffer
	command := script(arguments...)
	command.Stderr = &complaints
	out, err := command.Output()
	count, unreadable := strconv.Atoi(strings.TrimSpace(string(out)))
	if err != nil || unreadable != nil {
		t.Errorf("%s printed %q: %v\n%s", arguments[0], out, err, &complaints)
	}
	return count
}

// cluster describes a vhost that other sites reach across a line, with further keys.
func cluster(line *wan.Line, v *lab.VHost, keys string) string {
	return fmt.Sprintf("{uri: %q, management: 'http://%s', local: {uri: %q, management: %q}, %s}",
		line.URI(v), line.Route(v.Node.Management), v.URI(), v.Node.ManagementURL(), keys)
}

// run starts a site's sidecar, and waits until its links run.
func run(t *testing.T, file, site string) *sidecar.Sidecar {
	t.Helper()
	running := sidecar.Start(t, file, "--site", site)
	running.WaitRunning()
	return running
}
