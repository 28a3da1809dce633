package control

import (
	"errors"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

func (r *replica) open() (*amqp091.Conn, error) {
	conn, err := r.Open(r.t.Context(), nil, func(*amqp091.Conn) error { return nil })
	if err == nil {
		r.t.Cleanup(conn.Close)
	}
	return conn, err
}

func (r *replica) wantRunning(want bool) {
	r.t.Helper()
	if running, err := IsRunning(r.t.Context(), r.connect(), "l"); running != want || err != nil {
		r.t.Fatalf("running: %v, %v; want %v", running, err, want)
	}
}

func TestOneReplicaHoldsTheLeaseUntilItsConnectionEnds(t *testing.T) {
	first := newReplica(t, newBroker(t), queueLink)
	second := newReplica(t, first.broker, queueLink)
	first.wantRunning(false)
	conn, err := first.open()
	lab.Must(t, err)
	first.wantRunning(true)
	if _, err := second.open(); !errors.Is(err, engine.ErrStandby) {
		t.Fatalf("the second replica got %v", err)
	}
	conn.Close()
	_, err = second.open()
	lab.Must(t, err)
}

func TestLinkWithAnotherDestinationIsNoReplica(t *testing.T) {
	first := newReplica(t, newBroker(t), queueLink)
	other := newReplica(t, first.broker, strings.Replace(queueLink, "queue: in", "queue: other", 1))
	_, err := first.open()
	lab.Must(t, err)
	err = TryLease(t.Context(), other.connect(), other.Link)
	if kept := other.broker.Look(identityQueue(other.Link)).Exists; !errors.Is(err, ErrNameInUse) || kept {
		t.Errorf("got %v, and kept its half of the lease: %v", err, kept)
	}
}

func TestDeletedLeaseEndsItsHoldersConnection(t *testing.T) {
	r := newReplica(t, newBroker(t), queueLink)
	conn, err := r.open()
	lab.Must(t, err)
	r.broker.Delete(LeaseQueue("l"))
	if err := conn.Err(); !strings.Contains(err.Error(), "was deleted") {
		t.Errorf("the connection ended with %v", err)
	}
}

func TestStrandedLeaseGivesWayToTheSpareEvenAfterItsNodeReturns(t *testing.T) {
	r := newReplica(t, newBroker(t), queueLink)
	dead := r.connect()
	lab.Must(t, TryLease(t.Context(), dead, r.Link))
	r.broker.On("queue.declare-passive", func(call scripted.Call) scripted.Answer {
		if call.Name == identityQueue(r.Link) {
			return scripted.Silence
		}
		return nil
	})
	lab.Must(t, TryLease(t.Context(), r.connect(), r.Link))
	if !r.broker.Look(SpareOf(LeaseQueue("l"))).Exists {
		t.Fatal("the replica holds no spare lease")
	}
	dead.Close()
	err := TryLease(t.Context(), r.connect(), r.Link)
	if kept := r.broker.Look(LeaseQueue("l")).Exists; !errors.Is(err, engine.ErrStandby) || kept {
		t.Errorf("a third replica got %v, and kept the usual lease: %v", err, kept)
	}
}

func TestStandbyOfAStreamLinkSeesTheHolderComeAndGoAtTheNextLook(t *testing.T) {
	const streamLink = "from: {cluster: eu, stream: out}, to: {cluster: eu, queue: in}"
	holder := newReplica(t, newBroker(t), streamLink)
	standby := newReplica(t, holder.broker, streamLink)
	conn, err := holder.open()
	lab.Must(t, err)
	for _, want := range []int64{1, 0} {
		if standby.look(1); standby.lease.consumers.Load() != want {
			t.Fatalf("the standby sees %d consumers, want %d", standby.lease.consumers.Load(), want)
		}
		conn.Close()
	}
}

func TestUnorderedReplicasAllRunAndAreSeenToRun(t *testing.T) {
	broker := newBroker(t)
	for range 2 {
		r := newReplica(t, broker, queueLink+", ordered: false")
		_, err := r.open()
		lab.Must(t, err)
		r.wantRunning(true)
	}
}

func TestOneReplicaHoldsTheBindingLease(t *testing.T) {
	r, taken := newReplica(t, newBroker(t), queueLink), errors.New("taken")
	lab.Must(t, TryBindingLease(t.Context(), r.connect(), "l", taken))
	if err := TryBindingLease(t.Context(), r.connect(), "l", taken); !errors.Is(err, taken) {
		t.Errorf("the second replica got %v", err)
	}
}

func TestLinkThatMayNotDeclareSaysThatItHasNoLease(t *testing.T) {
	r := newReplica(t, newBroker(t), undeclaredLink)
	r.ReportMissingLease(true)
	r.wantSaid()
	r.ReportMissingLease(false)
	r.wantSaid("takes no lease")
}
