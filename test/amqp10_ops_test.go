package test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

const (
	fromAddress = "name: a, from: {cluster: eu, address: /queues/out}, to: {cluster: us, queue: in, protocol: amqp10}"
	toAddress   = "name: b, from: {cluster: us, queue: back, protocol: amqp10}, to: {cluster: eu, address: /queues/returned}"
)

// newBusDesk has eu as a broker that knows only AMQP 1.0.
func newBusDesk(t *testing.T) *desk {
	needAMQP10(t)
	d := newDesk(t)
	d.euAccess = asBus(d.eu, euNode.AMQP)
	d.us.Queue("back", lab.Classic)
	return d
}

func TestOnlineCheckAttachesToAddressesAndTakesNothing(t *testing.T) {
	t.Parallel()
	d := newBusDesk(t)
	wantFailure(t, d.checkOnline(fromAddress, toAddress), `link a: eu: receive from "/queues/out"`, `link b: eu: send to "/queues/returned"`, "amqp:not-found")

	d.eu.Queue("out", lab.Classic)
	d.eu.Queue("returned", lab.Classic)
	d.eu.Send(lab.NewLedger(), "out", 1)
	wantSuccess(t, d.checkOnline(fromAddress, toAddress), "the brokers are ready")
	d.wantObjects(d.us, "queues", "back")
	if d.eu.Depth("returned") != 0 || d.eu.Take("out", 1)[0].Redelivered {
		t.Error("the check sent or received")
	}

	d.euAccess = strings.Replace(d.euAccess, lab.Password+"@", "mistyped@", 1)
	wantFailure(t, d.checkOnline(fromAddress, toAddress), "cluster eu: login refused")
}

func TestSetupGrantsWhatAMQP10LinksNeed(t *testing.T) {
	t.Parallel()
	d, in, back := newBusDesk(t), lab.NewLedger(), lab.NewLedger()
	d.eu.Queue("out", lab.Classic)
	d.eu.Queue("returned", lab.Classic)
	d.eu.Send(in, "out", 10)
	d.us.Send(back, "back", 10)
	d.usAccess = fmt.Sprintf("uri: %q", d.userWith(d.us, "^$", "^$", "^$"))
	file := d.write(fromAddress, toAddress)
	wantFailure(t, sidecar.Run(t, "setup", "--config", file, "--site", "eu"), "setup is for RabbitMQ")
	wantFailure(t, d.checkOnline(fromAddress, toAddress), "wanbridge.a.parked")

	setUp(t, d.us, "us", file, "definitions")
	wantSuccess(t, d.checkOnline(fromAddress, toAddress), "the brokers are ready")
	running := sidecar.StartFile(t, file, "--site", "us")
	waitForwarded(running, "a", 10)
	d.us.Receive("in", in)
	d.eu.Receive("returned", back)
	in.WantExactlyOnce(t)
	back.WantExactlyOnce(t)
}

func TestMoveTakesFromAndSendsToAnAddress(t *testing.T) {
	t.Parallel()
	d, ledger := newBusDesk(t), lab.NewLedger()
	d.eu.Queue("out", lab.Classic)
	d.us.Queue("in", lab.Classic)
	d.us.Send(ledger, "back", 700)
	wantFailure(t, sidecar.Run(t, "move", "--from", d.us.URI(), "--from-queue", "back", "--to", d.eu.URI(), "--to-address", "/queues/none"), "amqp:not-found")
	wantSuccess(t, sidecar.Run(t, "move", "--from", d.us.URI(), "--from-queue", "back", "--to", d.eu.URI(), "--to-address", "/queues/out"), "moved 700 of 700")

	onward := []string{"move", "--from", d.eu.URI(), "--from-address", "/queues/out", "--to", d.us.URI(), "--to-queue", "in"}
	wantSuccess(t, sidecar.Run(t, append(onward, "--count", "603")...), "moved 603 of 603", `address "/queues/out"`)
	d.eu.WaitDepth("out", 97)
	wantSuccess(t, sidecar.Run(t, onward...), "moved 97 of 97")
	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	d.eu.WaitDepth("out", 0)
}
