package proton

import (
	"encoding/json"
	"os"
	"os/exec"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// ServiceBus is a scripted namespace with the queues "in" and "out". servicebus.py says what it follows.
type ServiceBus struct {
	Address string

	t        lab.T
	settings *json.Encoder
	states   *json.Decoder
}

// BusState is what a ServiceBus holds, and what it has done.
type BusState struct {
	In, Out, Dead int // messages in each queue, locked or not, and in their dead-letter queues
	Refused       int // transfers
	Expired       int // locks
	Idled         int // links that were detached for it
}

// StartServiceBus starts a namespace that lasts until t ends.
func StartServiceBus(t lab.T) *ServiceBus {
	t.Helper()
	address := lab.FreeAddress()
	cmd := exec.Command(python, script(t, "servicebus.py"), address)
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	lab.Must(t, err)
	output, err := cmd.StdoutPipe()
	lab.Must(t, err)
	process, err := lab.StartProcess(cmd)
	lab.Must(t, err)
	t.Cleanup(process.Kill)
	bus := &ServiceBus{Address: address, t: t, settings: json.NewEncoder(input), states: json.NewDecoder(output)}
	bus.State() // it answers once it listens
	return bus
}

// Queue returns one of the queues.
func (b *ServiceBus) Queue(name string) Node { return Node{Server: b.Address, Address: name} }

// State returns the state of the namespace.
func (b *ServiceBus) State() BusState { return b.Set(lab.Object{}) }

// Set changes settings: lock and link_idle in seconds, capacity in messages, and busy, disabled and unlock_on_loss.
func (b *ServiceBus) Set(settings lab.Object) (state BusState) {
	b.t.Helper()
	lab.Must(b.t, b.settings.Encode(settings))
	lab.Must(b.t, b.states.Decode(&state))
	return state
}
