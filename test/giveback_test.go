package test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// limitDeliveries sets a delivery limit of 3, which only the management API shows.
func limitDeliveries(v *lab.VHost, queue string) {
	v.Put("policies", "limit", lab.Object{"pattern": "^" + queue + "$", "definition": lab.Object{"delivery-limit": 3}})
}

func withRoomFor(count int64) amqp.Table {
	return amqp.Table{"x-max-length": count, "x-overflow": "reject-publish"}
}

func (d *desk) standIns() (names []string) {
	var queues []struct{ Name string }
	d.eu.Node.Get(d.t, "queues/"+d.eu.Name+"?disable_stats=true", &queues)
	for _, q := range queues {
		if strings.HasPrefix(q.Name, "wanbridge.@move.") {
			names = append(names, q.Name)
		}
	}
	return names
}

func (d *desk) wantWholeMove(ledger *lab.Ledger, count int) {
	d.t.Helper()
	d.eu.WaitDepth("out", count)
	wantSuccess(d.t, d.move("--to-queue", "in"), fmt.Sprintf("moved %d of %d", count, count))
	d.us.WaitDepth("in", count)
	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(d.t)
	d.eu.WaitDepth("out", 0)
	d.wantObjects(d.eu, "queues", "out")
}

func TestAMoveThatKeepsFailingLeavesEveryMessageInOrder(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		tries int
		flags []string
	}{
		"full":       {5, []string{"--to-queue", "full", "--timeout", "1s"}},
		"unroutable": {25, []string{"--to-exchange", "amq.direct"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d, ledger := newBacklog(t, 100)
			limitDeliveries(d.eu, "out")
			d.us.Queue("full", withRoomFor(0))
			for range c.tries {
				wantFailure(t, d.move(c.flags...), "moved 0 of")
			}
			d.wantWholeMove(ledger, 100)
		})
	}
}

func TestMovesIntoAnAlarmSpareTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	d, ledger := deskOn(t, euNode, spares.Take(t, 1)[0]), lab.NewLedger()
	d.eu.Queue("out", lab.Quorum)
	limitDeliveries(d.eu, "out")
	d.eu.Send(ledger, "out", 30)
	d.us.Queue("out", nil)
	clearAlarm := d.us.Node.Alarm(t, lab.Memory)
	for range 5 {
		wantFailure(t, d.move("--timeout", "1s"), "nothing has moved")
	}
	clearAlarm()
	wantSuccess(t, d.move())
	d.us.Receive("out", ledger)
	ledger.WantAll(t)
}

func TestMovesThatAreInterruptedOrKilledSpareTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	d, ledger := newBacklog(t, 30)
	limitDeliveries(d.eu, "out")
	d.us.Queue("full", withRoomFor(0))
	for try, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL, syscall.SIGKILL, syscall.SIGINT, syscall.SIGKILL} {
		finish := startMove(t, moveArgs(d.eu.URI(), d.us.URI(), "--to-queue", "full", "--timeout", "2m")...)
		switch try {
		case 0:
			d.eu.WaitDepth("out", 29)
		case 1:
			lab.Eventually(t, "a stand-in", func() bool { return len(d.standIns()) == 1 && d.eu.Depth(d.standIns()[0]) == 1 })
		default:
			wantFailure(t, d.move("--to-queue", "full", "--timeout", "1s"), "nothing has moved")
		}
		finish(signal)
		d.eu.WaitDepth("out", 30)
	}
	d.wantWholeMove(ledger, 30)
}

func TestMovesThatFailPartWayKeepTheOrder(t *testing.T) {
	t.Parallel()
	d, ledger := newBacklog(t, 40)
	d.us.Queue("small", withRoomFor(3))
	for left := 37; left > 25; left -= 3 {
		wantFailure(t, d.move("--to-queue", "small", "--timeout", "1s"), "moved 3 of")
		d.eu.WaitDepth("out", left)
		wantFailure(t, d.move("--to-queue", "small", "--timeout", "1s"), "moved 0 of")
		for _, m := range d.us.Take("small", 3) {
			ledger.Arrived(m.Body, false)
		}
	}
	d.wantWholeMove(ledger, 28)
}

func TestMoveDoesNotSendTheCopyOfAMessageThatIsGone(t *testing.T) {
	t.Parallel()
	d, _ := newBacklog(t, 10)
	wantFailure(t, d.move("--to-exchange", "amq.direct"))
	d.eu.WaitDepth("out", 10)
	wantFailure(t, d.move("--to-exchange", "amq.direct"), "a copy of the oldest message")
	d.eu.WaitDepth("out", 10)
	d.eu.Node.Delete(t, d.eu.Path("queues", "out")+"/contents")
	ledger := lab.NewLedger()
	d.eu.Send(ledger, "out", 4)
	d.wantWholeMove(ledger, 4)
}

func TestMoveHoldsAMessageThatItCannotSpare(t *testing.T) {
	t.Parallel()
	d, ledger := newDesk(t), lab.NewLedger()
	d.eu.Queue("out", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int64(2)})
	d.eu.Send(ledger, "out", 1)
	args := moveArgs(d.userWith(d.eu, "^out$", "^$", "^out$"), d.us.URI(), "--to-exchange", "amq.fanout")
	wantFailure(t, sidecar.Run(t, args...), "nowhere")
	d.eu.WaitDepth("out", 1)

	output, err := os.Create(filepath.Join(lab.TempDir(t), "output"))
	lab.Must(t, err)
	defer func() { _ = output.Close() }()
	cmd := sidecar.Command(t, args...)
	cmd.Stdout, cmd.Stderr = output, output
	process, err := lab.StartProcess(cmd)
	lab.Must(t, err)
	lab.Eventually(t, "the move to say why it waits", func() bool {
		said, _ := os.ReadFile(output.Name())
		return strings.Contains(string(said), "waiting, since the source may discard")
	})
	d.us.Queue("in", nil)
	d.us.Bind("in", "amq.fanout", "")
	lab.Must(t, process.Wait())
	d.us.Receive("in", ledger)
	ledger.WantExactlyOnce(t)
	d.eu.WaitDepth("out", 0)
}

func TestMoveRejectsAndReportsWhatExpiresOnTheWay(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("dead", nil)
	d.eu.Queue("out", amqp.Table{"x-queue-type": "quorum", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"})
	d.us.Queue("out", withRoomFor(9))
	sidecar.Binary(t) // built before the clock runs
	d.eu.Post("", "out", append(make([]amqp.Publishing, 9), slices.Repeat([]amqp.Publishing{{Expiration: "10000"}}, 64)...)...)
	wantSuccess(t, d.move(), "moved 9 of 73", "64 messages expired on the way")
	d.eu.WaitDepth("dead", 64)
}

func TestMoveSaysWhereTheMessagesWentAndWhatItDeclared(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	for name, arguments := range map[string]amqp.Table{
		"out":     {"x-queue-type": "quorum", "x-dead-letter-exchange": "dead", "x-max-length": int64(50)},
		"classic": {"x-max-priority": int64(4), "x-message-ttl": int64(600000)},
	} {
		d.eu.Queue(name, arguments)
		d.eu.Post("", name, amqp.Publishing{}, amqp.Publishing{})
		wantSuccess(t, d.move("--from-queue", name, "--count", "1"), fmt.Sprintf("to queue %q at %s (vhost %q)", name, d.us.Node.AMQP, d.us.Name),
			fmt.Sprintf("declared the missing queue %q", name))
		d.us.Queue(name, arguments) // as the application would
	}
	wantSuccess(t, d.move("--to-queue", "aside"), `with the arguments {"x-queue-type":"quorum"}`)
	d.eu.Queue("audit", lab.Stream)
	wantFailure(t, d.move("--from-queue", "audit"), `"audit" is a stream`)
}

func TestLookingAtParkedMessagesNeverUsesUpADeliveryLimit(t *testing.T) {
	t.Parallel()
	for name, managed := range map[string]bool{"with management": true, "without": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			if !managed {
				d.euAccess = fmt.Sprintf("uri: %q", d.eu.URI())
			}
			s := d.startParking(parkingLink)
			ledger := d.parkMany(s, 300)
			s.Stop()
			limitDeliveries(d.eu, parkedOfA)
			path := d.write(parkingLink)
			d.eu.Put("policies", "full", lab.Object{"pattern": `^wanbridge\.a$`, "definition": lab.Object{"max-length-bytes": 1, "overflow": "reject-publish"}})
			d.eu.Post("orders", "other", amqp.Publishing{Body: []byte("fills the buffer")})
			for range 5 {
				wantSuccess(t, sidecar.Run(t, "parked", "list", "a", "--limit", "2", "--config", path), "300 messages parked")
			}
			for range 5 {
				wantFailure(t, sidecar.Run(t, "parked", "replay", "a", "--config", path), "is full")
			}
			d.eu.Delete("policies", "full")
			d.eu.WaitDepth(parkedOfA, 300)
			for _, m := range d.eu.Take(parkedOfA, 300) {
				ledger.Arrived(m.Body, false)
			}
			ledger.WantExactlyOnce(t)
		})
	}
}
