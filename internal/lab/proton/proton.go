// Package proton is the lab's independent side of AMQP 1.0: a client and a scripted Service Bus, both
// on Apache Qpid Proton, which shares no code with the sidecar.
package proton

import (
	"bytes"
	"context"
	"embed"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// python is the interpreter that Debian's python3-qpid-proton is built for, whichever comes first on PATH.
const python = "/usr/bin/python3"

//go:embed *.py
var scripts embed.FS

// Message is an AMQP 1.0 message, and what Proton reads in it.
type Message struct {
	Raw []byte
	// Values has each value with its type, by its place: "properties.subject" may be "string hello".
	Values map[string]string
}

// Node is a queue, as an AMQP 1.0 client finds it.
type Node struct {
	Server   string `json:"server"`   // host:port, perhaps after user:password@
	Hostname string `json:"hostname"` // of the open frame
	Address  string `json:"address"`
}

// Queue returns a queue of RabbitMQ 4.
func Queue(v *lab.VHost, name string) Node {
	return Node{Server: lab.User + ":" + lab.Password + "@" + v.Node.AMQP, Hostname: "vhost:" + v.Name, Address: "/queues/" + name}
}

type request struct {
	Node
	Action      string   `json:"action"`
	Messages    [][]byte `json:"messages"`
	Count       int      `json:"count"`
	Until       string   `json:"until"`
	Seed        int      `json:"seed"`
	Convertible bool     `json:"convertible"`
}

// Send sends encoded messages, and waits until each is accepted.
func (n Node) Send(t lab.T, messages ...[]byte) {
	t.Helper()
	run(t, request{Node: n, Action: "transfer", Messages: messages})
}

// Take waits for count messages, and accepts and returns them.
func (n Node) Take(t lab.T, count int) []Message {
	t.Helper()
	return run(t, request{Node: n, Action: "transfer", Count: count})
}

// TakeAll empties a queue that nobody else writes to, by taking all that is ahead of a message of its own.
func (n Node) TakeAll(t lab.T) []Message {
	t.Helper()
	const last, most = "the last message", 50_000
	n.Send(t, Data([]byte(last)))
	return run(t, request{Node: n, Action: "transfer", Count: most, Until: last})
}

// Publish sends count numbered messages.
func (n Node) Publish(t lab.T, ledger *lab.Ledger, count, size int) {
	t.Helper()
	numbers, messages := make([]int, count), make([][]byte, count)
	for i := range count {
		number, body := ledger.Next(size)
		numbers[i], messages[i] = number, Data(body)
	}
	n.Send(t, messages...)
	for _, number := range numbers {
		ledger.Confirmed(number)
	}
}

// Receive empties a queue into a ledger.
func (n Node) Receive(t lab.T, ledger *lab.Ledger) {
	t.Helper()
	for _, m := range n.TakeAll(t) {
		body, _ := hex.DecodeString(strings.TrimSuffix(strings.TrimPrefix(m.Values["body"], "data(binary "), ")"))
		if !ledger.Arrived(body, m.Values["annotations."+lab.ResentHeader] == "bool True") {
			t.Fatalf("a message in no ledger: %.80s", m.Values["body"])
		}
	}
}

// Data returns a durable message that has only a body.
func Data(body []byte) []byte {
	const header, data = "\x00\x53\x70\xc0\x02\x01\x41", "\x00\x53\x75\xb0"
	return append(binary.BigEndian.AppendUint32([]byte(header+data), uint32(len(body))), body...)
}

// Read decodes messages.
func Read(t lab.T, messages ...[]byte) []Message {
	t.Helper()
	return run(t, request{Action: "read", Messages: messages})
}

// Generate returns random messages with every section and type. Convertible leaves out the types that RabbitMQ
// fails to convert for an AMQP 0-9-1 consumer.
func Generate(t lab.T, seed, count int, convertible bool) []Message {
	t.Helper()
	return run(t, request{Action: "generate", Seed: seed, Count: count, Convertible: convertible})
}

// Raw returns the bytes of messages.
func Raw(messages []Message) (raw [][]byte) {
	for _, m := range messages {
		raw = append(raw, m.Raw)
	}
	return raw
}

func run(t lab.T, r request) (messages []Message) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), lab.Patience)
	defer cancel()
	input, err := json.Marshal(r)
	lab.Must(t, err)
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, python, script(t, "client.py"))
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), &complaint
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("Proton, from the package python3-qpid-proton, failed to %s %s: %v\n%s", r.Action, r.Address, err, &complaint)
	}
	lab.Must(t, json.Unmarshal(output, &messages))
	return messages
}

// script writes the scripts to a directory, and returns the path of one.
func script(t lab.T, name string) string {
	dir := lab.TempDir(t)
	lab.Must(t, os.CopyFS(dir, scripts))
	return filepath.Join(dir, name)
}
