package scripts

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/ops/parked"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/parking"
)

// parkForeign fills the parked queue with messages that cannot be restored. A command holds 500 of them.
func parkForeign(t *testing.T, count int) (eu *scripted.Broker, link config.Link, bodies []string) {
	eu = scripted.Start(t, "4.3.5")
	eu.Queue("out", nil)
	eu.Queue(parkedQueue, quorum)
	link = load(t, eu.Cluster("app"), eu.Cluster("app"), queueLink).Links[0]
	link.MaxPrefetch = 500
	return eu, link, eu.Send(parkedQueue, count)
}

func TestPurgeDoesNotJudgeAMessageThatItCannotRestore(t *testing.T) {
	t.Parallel()
	eu, link, sent := parkForeign(t, 3)
	selection, err := parked.Select(nil, `headers.keep == nil && routing_key != "payment"`)
	if err != nil {
		t.Fatal(err)
	}
	undecided := 0
	selection.Undecided = func(*parking.Message, error) { undecided++ }
	if purged, err := parked.Purge(t.Context(), link, network(), selection, nil); purged != 0 || undecided != len(sent) || err != nil {
		t.Fatalf("%d were purged and %d undecided: %v", purged, undecided, err)
	}
	eventually(t, "all are parked again", func() bool { return slices.Equal(eu.Look(parkedQueue).Bodies(), sent) })
}

// This follows stat in rabbit_quorum_queue.erl at v4.2.5.
func TestBusyParkedQueueIsNotTakenForAnEmptyOne(t *testing.T) {
	t.Parallel()
	eu, link, sent := parkForeign(t, 3)
	var asked atomic.Int32
	eu.On("queue.declare-passive", func(scripted.Call) scripted.Answer {
		if asked.Add(1) > 2 {
			return nil
		}
		time.Sleep(250 * time.Millisecond)
		return scripted.Method(50, 11, 1, 'q', 0, 0, 0, 0, 0, 0, 0, 0)
	})
	listed, err := parked.List(t.Context(), link, network(), parked.Selection{}, parked.FirstPage, func(*parking.Message) error { return nil })
	if listed.Shown != len(sent) || err != nil {
		t.Errorf("%d of %d were shown: %v", listed.Shown, len(sent), err)
	}
}

func TestReplayAdvisesNoPurgeOfUnsavedMessages(t *testing.T) {
	t.Parallel()
	_, link, _ := parkForeign(t, 1)
	_, err := parked.Replay(t.Context(), link, network(), parked.Selection{}, func(*parking.Message, string) {})
	if remedy := fault.Remedy(err); !strings.Contains(remedy, "list --all --json") || !strings.Contains(remedy, "--reason or --where") {
		t.Errorf("the remedy for %q is %q", err, remedy)
	}
}

func TestListThatEndsEarlyStillReportsAFailedRewrite(t *testing.T) {
	t.Parallel()
	for name, full := range map[string]bool{"with room": false, "without": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eu, link, _ := parkForeign(t, 501)
			var refuse atomic.Bool
			eu.On("basic.publish", func(scripted.Call) scripted.Answer {
				if refuse.Load() {
					return scripted.Nack
				}
				return nil
			})
			_, err := parked.List(t.Context(), link, network(), parked.Selection{}, parked.NoLimit, func(*parking.Message) error {
				refuse.Store(full)
				return parked.ErrEnough
			})
			if (err != nil) != full || errors.Is(err, parked.ErrEnough) {
				t.Errorf("the list ended with %v", err)
			}
		})
	}
}
