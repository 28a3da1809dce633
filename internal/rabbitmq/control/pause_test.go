package control

import (
	"context"
	"slices"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

func (r *replica) flip(how func(PauseSwitch, context.Context) (bool, error), wantChanged bool) {
	r.t.Helper()
	if changed, err := how(NewPauseSwitch(r.Link, r.Network, r.connect()), r.t.Context()); changed != wantChanged || err != nil {
		r.t.Fatalf("changed: %v, %v; want %v", changed, err, wantChanged)
	}
}

// wantPaused checks the state at each of the next looks.
func (r *replica) wantPaused(want bool, looks int) {
	r.t.Helper()
	for i := range looks {
		if got := r.look(1).Paused; got != want {
			r.t.Fatalf("look %d of %d: paused is %v", i+1, looks, got)
		}
	}
}

func newPausedReplica(t *testing.T) *replica {
	t.Helper()
	r := newReplica(t, newBroker(t), queueLink)
	r.wantPaused(false, 3)
	r.flip(PauseSwitch.Pause, true)
	r.wantPaused(true, 2)
	return r
}

func TestPauseAndResumeAreNoticedAtTheNextLook(t *testing.T) {
	r := newPausedReplica(t)
	r.flip(PauseSwitch.Pause, false)
	newReplica(t, r.broker, queueLink).wantPaused(true, 1)
	r.flip(PauseSwitch.Resume, true)
	r.wantPaused(false, 2)
	r.flip(PauseSwitch.Resume, false)
	r.wantSaid()
	if r.broker.Look(WitnessQueue("l")).Exists || r.broker.HasExchange(PausedMarker("l")) {
		t.Error("the witness or the marker is left")
	}
}

func TestRunningLinkLooksForNothingThatIsMissing(t *testing.T) {
	r := newReplica(t, newBroker(t), queueLink)
	r.look(3)
	before := len(r.broker.Calls("exchange.declare-passive"))
	r.look(5)
	for _, call := range r.broker.Calls("exchange.declare-passive")[before:] {
		if !r.broker.HasExchange(call.Name) {
			t.Errorf("looked for %q, which is an error in the broker's log", call.Name)
		}
	}
}

func TestAnyMessagePausesAndAPurgeResumesAfterSevenSeconds(t *testing.T) {
	r := newReplica(t, newBroker(t), queueLink)
	r.wantPaused(false, 3)
	r.broker.Send(PauseQueue("l"), 1)
	r.wantPaused(true, 2)
	r.purge(PauseQueue("l"))
	r.wantPaused(true, 7)
	r.wantPaused(false, 2)
}

func TestPauseOutlastsAPolicy(t *testing.T) {
	for name, discard := range map[string]func(*replica){
		"a TTL":   func(r *replica) { r.purge(WitnessQueue("l"), PauseQueue("l")) },
		"expires": func(r *replica) { r.broker.Delete(WitnessQueue("l")); r.broker.Delete(PauseQueue("l")) },
		"a TTL that takes the witness a tick later": func(r *replica) {
			r.purge(PauseQueue("l"))
			r.wantPaused(true, 5)
			r.purge(WitnessQueue("l"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newPausedReplica(t)
			discard(r)
			r.wantPaused(true, 20)
			r.wantSaid("has lost its message")
			if len(r.broker.Look(PauseQueue("l")).Ready) == 0 || len(r.broker.Look(WitnessQueue("l")).Ready) == 0 {
				t.Error("the messages are not restored")
			}
		})
	}
}

func TestRestoredMessageDoesNotUndoAResume(t *testing.T) {
	r := newPausedReplica(t)
	r.flip(PauseSwitch.Resume, true)
	lab.Must(t, NewPauseSwitch(r.Link, r.Network, r.connect()).restore(t.Context())) // a replica that looked just before the resume
	r.wantPaused(false, 3)
	if len(r.broker.Look(PauseQueue("l")).Ready) > 0 || r.broker.Look(WitnessQueue("l")).Exists {
		t.Error("what was restored is left")
	}
}

func TestReplicaThatHoldsTheOrderDoesNotUndoAResume(t *testing.T) {
	r := newReplica(t, newBroker(t), queueLink)
	r.wantPaused(false, 3)
	r.broker.Send(PauseQueue("l"), 1)
	conn := r.connect()
	holder, err := conn.OpenChannel(t.Context())
	lab.Must(t, err)
	_, _, err = holder.Get(PauseQueue("l"), false)
	lab.Must(t, err)
	lab.Must(t, NewPauseSwitch(r.Link, r.Network, conn).mark(t.Context()))
	r.broker.On("exchange.delete", func(scripted.Call) scripted.Answer {
		_ = holder.Close() // just after the purge
		return nil
	})
	r.flip(PauseSwitch.Resume, true)
	r.wantPaused(false, 3)
}

func TestPauseWithoutAMarkerIsRenewedAndEndsAtTheSecondEmptyLook(t *testing.T) {
	r := newReplica(t, newBroker(t), undeclaredLink)
	if _, err := NewPauseSwitch(r.Link, r.Network, r.connect()).Pause(t.Context()); err == nil {
		t.Fatal("paused without a pause queue")
	}
	r.broker.Queue(PauseQueue("l"), nil)
	r.broker.Send(PauseQueue("l"), 1)
	r.wantPaused(true, 3)
	if got := r.broker.Look(PauseQueue("l")).Bodies(); !slices.Equal(got, []string{""}) {
		t.Fatalf("the queue holds %q, want only a new message", got)
	}
	r.flip(PauseSwitch.Resume, true)
	r.wantPaused(true, 1)
	r.wantPaused(false, 1)
	if declared := slices.Concat(r.broker.Calls("queue.declare"), r.broker.Calls("exchange.declare")); len(declared) > 0 {
		t.Errorf("declared %v", declared)
	}
}
