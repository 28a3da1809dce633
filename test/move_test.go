package test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// newBacklog has so many messages in the queue "out" at eu.
func newBacklog(t *testing.T, count int) (*desk, *lab.Ledger) {
	d, ledger := newDesk(t), lab.NewLedger()
	d.eu.Queue("out", lab.Quorum)
	d.eu.Publish(ledger, lab.Traffic{Key: "out", Count: count, Size: 500})
	return d, ledger
}

func moveArgs(from, to string, more ...string) []string {
	return append([]string{"move", "--from", from, "--from-queue", "out", "--to", to}, more...)
}

func (d *desk) move(more ...string) sidecar.Result {
	return sidecar.Run(d.t, moveArgs(d.eu.URI(), d.us.URI(), more...)...)
}

func TestMoveTakesTheBacklogThereAndBack(t *testing.T) {
	t.Parallel()
	d, ledger := newBacklog(t, 5000)
	wantSuccess(t, d.move(), "moved 5,000 of 5,000 messages")
	wantSuccess(t, d.move(), "moved 0 of 0")
	wantSuccess(t, sidecar.Run(t, moveArgs(d.us.URI(), d.eu.URI(), "--count", "9999")...), "moved 5,000", "had no more")
	d.eu.Receive("out", ledger)
	ledger.WantExactlyOnce(t)
	d.us.WaitDepth("out", 0)
	d.wantObjects(d.eu, "queues", "out")
	d.wantObjects(d.us, "queues", "out")
}

func TestMoveTakesNoMoreThanTheCount(t *testing.T) {
	t.Parallel()
	d, ledger := newBacklog(t, 1000)
	for _, count := range []string{"1", "16", "683"} {
		wantSuccess(t, d.move("--count", count, "--to-queue", "in"), "moved "+count+" of "+count)
	}
	d.us.WaitDepth("in", 700)
	for _, m := range append(d.us.Take("in", 700), d.eu.Take("out", 300)...) {
		if ledger.Arrived(m.Body, false); m.Redelivered || m.Headers[lab.ResentHeader] != nil {
			t.Fatalf("%.20q was delivered before its turn", m.Body)
		}
	}
	ledger.WantExactlyOnce(t)
}

func TestMoveLeavesWhatArrivesMeanwhileAndEndsIfTheQueueRunsOut(t *testing.T) {
	t.Parallel()
	d, _ := newBacklog(t, 50)
	d.eu.Exchange("round", "fanout")
	d.eu.Bind("out", "round", "")
	wantSuccess(t, sidecar.Run(t, "move", "--from", d.eu.URI(), "--from-queue", "out", "--to-exchange", "round"), "moved 50 of 50")
	d.eu.WaitDepth("out", 50)

	d.us.Queue("out", amqp.Table{"x-max-length": int64(500), "x-overflow": "reject-publish"})
	d.us.Send(lab.NewLedger(), "out", 500)
	d.eu.Send(lab.NewLedger(), "out", 950)
	finish := startMove(t, moveArgs(d.eu.URI(), d.us.URI())...)
	lab.Eventually(t, "the move to have begun", func() bool { return d.eu.Depth("out") < 1000 })
	for _, v := range []*lab.VHost{d.eu, d.us} {
		v.Node.Delete(t, v.Path("queues", "out")+"/contents")
	}
	wantSuccess(t, finish(0), "of 1,000 messages", "had no more")
	d.eu.WaitDepth("out", 0)
}

// startMove returns a function that sends a signal, unless that is 0, and waits for the end.
func startMove(t *testing.T, args ...string) (finish func(syscall.Signal) sidecar.Result) {
	var output bytes.Buffer
	cmd := sidecar.Command(t, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	process, err := lab.StartProcess(cmd)
	lab.Must(t, err)
	return func(signal syscall.Signal) sidecar.Result {
		if signal != 0 {
			process.Signal(signal)
		}
		<-process.Done()
		return sidecar.Result{Stdout: output.String(), Code: cmd.ProcessState.ExitCode()}
	}
}

func TestInterruptedMoveLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	d, ledger := newBacklog(t, 15000)
	d.us.Queue("out", nil)
	line := wan.New(t, wan.Shape{RTT: 20 * time.Millisecond, Bandwidth: 4 * wan.Mbit})
	finish := startMove(t, moveArgs(d.eu.URI(), line.URI(d.us))...)
	lab.Eventually(t, "the move to be under way", func() bool { return d.us.Depth("out") > 2500 })
	wantFailure(t, finish(syscall.SIGINT), "interrupted", "s left\n")
	wantSuccess(t, d.move())
	d.us.Receive("out", ledger)
	ledger.WantExactlyOnce(t)
}

func TestMoveOutlastsACutAtTheDestinationAndReportsOneAtTheSource(t *testing.T) {
	t.Parallel()
	d, ledger := newBacklog(t, 4000)
	d.us.Queue("out", nil)
	near, far := wan.New(t, wan.Shape{}), wan.New(t, wan.Shape{RTT: 20 * time.Millisecond, Bandwidth: 4 * wan.Mbit})
	finish := startMove(t, moveArgs(near.URI(d.eu), far.URI(d.us))...)
	lab.Eventually(t, "the move to be under way", func() bool { return d.us.Depth("out") > 100 })
	far.Reset()
	lab.Eventually(t, "the move to go on", func() bool { return d.us.Depth("out") > 1200 })
	near.Reset()
	wantFailure(t, finish(0), "the source was lost", "may still be at the source too")
	lab.Eventually(t, "the source to have its messages back", func() bool { return d.eu.Depth("out")+d.us.Depth("out") >= 4000 })
	wantSuccess(t, d.move())
	d.us.Receive("out", ledger)
	ledger.WantAll(t)
}

func TestMoveFailsClearlyAndLeavesTheMessages(t *testing.T) {
	t.Parallel()
	d, _ := newBacklog(t, 20)
	d.us.Exchange("nowhere", "direct")
	d.us.Queue("full", amqp.Table{"x-max-length": int64(5), "x-overflow": "reject-publish"})
	lab.Must(t, d.eu.Do(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare("fleeting", true, true, false, false, nil)
		return err
	}))
	d.eu.Post("", "fleeting", amqp.Publishing{})
	const canary = "c4nary"
	wrongPassword := d.move("--to", strings.Replace(d.us.URI(), ":"+lab.Password+"@", ":"+canary+"@", 1))
	if wantFailure(t, wrongPassword, "login refused"); strings.Contains(wrongPassword.Stderr, canary) {
		t.Errorf("the password is shown: %s", wrongPassword.Stderr)
	}
	wantFailure(t, d.move("--from-queue", "typo"), "no queue 'typo'")
	wantFailure(t, d.move("--from", d.userWith(d.eu, "^$", "^out$", "^$")), "Grant the user read permission")
	wantFailure(t, d.move("--from-queue", "fleeting"), "auto-delete")
	wantFailure(t, d.move("--to-exchange", "typo"), "no exchange 'typo'")
	wantFailure(t, d.move("--to-exchange", "nowhere", "--to-routing-key", "k"), `routes key "k" nowhere`, "moved 0 of 20")
	wantFailure(t, d.move("--to-queue", "full", "--timeout", "2s"), "nothing has moved for 2s", "is full", "moved 5 of 20")
	wantFailure(t, d.move("--count", "0"), "--count must be")
	d.eu.WaitDepth("out", 15)
	d.wantObjects(d.eu, "queues", "out", "fleeting")
}

func TestMoveReadsItsLoginsFromFilesAndTheEnvironment(t *testing.T) {
	t.Parallel()
	d, ledger := newBacklog(t, 10)
	password := filepath.Join(lab.TempDir(t), "password")
	lab.Must(t, os.WriteFile(password, []byte("secret\n"), 0o600))
	from := strings.Replace(d.userWith(d.eu, "", "", "^out$"), ":secret@", "@", 1)
	cmd := sidecar.Command(t, "move", "--from-queue", "out", "--from-password-file", password, "--to-ca-file", d.us.Node.PKI.CAFile)
	cmd.Env = append(cmd.Env, "WANBRIDGE_FROM="+from,
		fmt.Sprintf("WANBRIDGE_TO=amqps://%s:%s@%s/%s", lab.User, lab.Password, d.us.Node.AMQPS, d.us.Name))
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	d.us.Receive("out", ledger)
	ledger.WantExactlyOnce(t)
}

func TestMoveLogsInWithAClientCertificate(t *testing.T) {
	t.Parallel()
	d, ledger := newBacklog(t, 10)
	node := d.us.Node
	user := node.AddUser(t, "unused", "")
	d.us.Permit(user, ".*", ".*", ".*")
	moveAs := func(identity lab.PKI) sidecar.Result {
		files := identity.Issue(t, lab.Certificate{Name: user})
		return sidecar.Run(t, moveArgs(d.eu.URI(), fmt.Sprintf("amqps://%s/%s?auth_mechanism=external", node.AMQPS, d.us.Name), "--timeout", "2s",
			"--to-ca-file", node.PKI.CAFile, "--to-cert-file", files.CertFile, "--to-key-file", files.KeyFile)...)
	}
	wantFailure(t, moveAs(lab.NewPKI(t)), "certificate")
	wantSuccess(t, moveAs(node.PKI), "moved 10 of 10")
	d.us.Receive("out", ledger)
	ledger.WantExactlyOnce(t)
}
