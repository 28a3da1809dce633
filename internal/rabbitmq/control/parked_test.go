package control

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

// newParkedReplica returns a replica that has seen five messages in its parked queue.
func newParkedReplica(t *testing.T) *replica {
	t.Helper()
	r := newReplica(t, newBroker(t), queueLink)
	r.look(1)
	r.broker.Send(ParkedQueue("l"), 5)
	if parked := r.look(3).Parked; parked != 5 {
		t.Fatalf("%d parked, want 5", parked)
	}
	r.wantSaid()
	return r
}

func TestPurgeOfTheParkedQueueIsOneGapOnceItHasLasted(t *testing.T) {
	r := newParkedReplica(t)
	r.purge(ParkedQueue("l"))
	r.look(2)
	r.wantSaid()
	r.look(1)
	r.wantSaid("gap of 5")
	r.look(20)
	r.wantSaid()
}

func TestSomeFallsInTheParkedQueueAreNoGap(t *testing.T) {
	for name, before := range map[string]func(*replica){
		"a command has announced it": func(r *replica) {
			_, err := AnnounceRemoval(r.t.Context(), r.connect(), ParkedQueue("l"))
			lab.Must(r.t, err)
		},
		"the active replica reports it": func(r *replica) { r.standby.Store(true) },
		"the queue has no leader": func(r *replica) {
			r.broker.On("basic.get", scripted.Always(scripted.CloseChannel(404, "NOT_FOUND - timeout")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newParkedReplica(t)
			before(r)
			r.purge(ParkedQueue("l"))
			r.look(20)
			r.wantSaid()
		})
	}
}

func TestDeletedParkedQueueIsAGapAndIsDeclaredAgain(t *testing.T) {
	r := newParkedReplica(t)
	r.broker.Delete(ParkedQueue("l"))
	r.look(10)
	r.wantSaid("gap of 5: the parked queue")
	if !r.broker.Look(ParkedQueue("l")).Exists {
		t.Error("the queue is still missing")
	}
}

func TestParkedQueueDeletedWhileNoReplicaRanIsAGap(t *testing.T) {
	broker := newParkedReplica(t).broker
	broker.Delete(ParkedQueue("l"))
	next := newReplica(t, broker, queueLink)
	next.look(10)
	next.wantSaid("was deleted with its messages")
}

type emptyMessage struct{ engine.Message }

func (emptyMessage) Route() engine.Route                  { return engine.Route{} }
func (emptyMessage) Publishing() (amqp.Publishing, error) { return amqp.Publishing{}, nil }

func TestNothingIsParkedWhileItWouldPushAnOlderMessageOut(t *testing.T) {
	r := newParkedReplica(t)
	r.broker.On("basic.publish", scripted.Always(scripted.Ack)) // confirms, and does not grow
	publisher, err := r.Parking().Open(t.Context(), 0)
	lab.Must(t, err)
	defer publisher.Close()
	park := func() error {
		publisher.Publish([]engine.Outgoing{{Message: emptyMessage{}, Edit: &engine.Edit{}}})
		_, err := publisher.Await(nil)
		return err
	}
	lab.Must(t, park())
	r.look(3)
	r.wantSaid("gap of 1")
	_, reopened := r.Parking().Open(t.Context(), 0)
	for _, err := range []error{park(), reopened} {
		if !strings.Contains(fmt.Sprint(err), "at a length limit") {
			t.Errorf("parking gave %v", err)
		}
	}
	r.purge(ParkedQueue("l"))
	r.look(1)
	lab.Must(t, r.parkingRisk())
}

func TestNothingIsParkedUnderAPolicyThatDiscards(t *testing.T) {
	broker := newBroker(t)
	broker.OnHTTP("GET /api/policies/", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `[{"name": "all", "pattern": ".", "apply-to": "all", "definition": {"message-ttl": 1000}}]`)
	})
	r := newReplicaAt(t, broker, broker.ManagedCluster("app"), queueLink)
	r.watcher.policies.watcher.Latest(t.Context()) // a look waits only so long for the first reading
	r.look(2)
	r.wantSaid(`the policy "all", with message-ttl: 1000, could discard`)
	if _, err := r.Parking().Open(t.Context(), 0); !strings.Contains(fmt.Sprint(err), ParkedQueue("l")) {
		t.Errorf("parking gave %v", err)
	}
}
