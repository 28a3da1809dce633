package scripts

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/fault"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/ops/move"
)

// The scripts here follow the passive declares of rabbit_channel.erl, at the tag of each version.

// reader has what docs/permissions.md asks for at a source.
var reader = scripted.Permissions{Configure: `^wanbridge\.`, Write: `^(amq\.default|wanbridge\..*)$`, Read: `^(out|x|wanbridge\..*)$`}

func TestSourceThatMayOnlyBeReadOpensOnEveryVersion(t *testing.T) {
	t.Parallel()
	for version, counted := range map[string]bool{"4.2.5": true, "4.2.6": false, "4.2.7": true, "4.3.0": false, "4.3.5": true} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			eu, us := scripted.Start(t, version), scripted.Start(t, version)
			eu.Grant("app", reader)
			eu.Queue("out", quorum)
			sent := eu.Send("out", 500)
			s := run(t, eu.Cluster("app"), us.Cluster("app"), queueLink)
			wantBodies(t, us, "in", sent)
			wantEmptied(t, eu, "out")
			if counted {
				s.await("the lag is known", func(link bridge.LinkStatus) bool { return link.LagKnown })
			} else if link := s.says("configure permission"); link.LagKnown || link.Reconnects > 0 {
				t.Errorf("the lag is known: %v; %d reconnects", link.LagKnown, link.Reconnects)
			}
		})
	}
}

func TestReaderOf430LearnsWhatIsMissing(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.0"), scripted.Start(t, "4.3.0")
	eu.Grant("app", reader)
	us.Exchange("x", "topic")
	run(t, eu.Cluster("app"), us.Cluster("app"), queueLink).says("Correct the queue's name")
	run(t, eu.Cluster("app"), us.Cluster("app"), "{name: m, from: {cluster: eu, exchange: x, bindings: [k]}, to: {cluster: us, exchange: x}}").
		says("Correct the exchange's name")
	wantText(t, check(t, load(t, eu.Cluster("app"), us.Cluster("app"), queueLink)), `queue "out" does not exist`)
}

func TestMoveNamesThePermissionToCount(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.2.6"), scripted.Start(t, "4.2.6")
	eu.Grant("app", reader)
	eu.Queue("out", nil)
	link := load(t, eu.Cluster("app"), us.Cluster("app"), queueLink).Links[0]
	_, err := move.Job{From: link.From, To: link.To, Timeout: patience}.Run(t.Context(), network(), func(move.Progress) {})
	if !strings.Contains(fault.Remedy(err), "configure permission") {
		t.Errorf("%v. %s", err, fault.Remedy(err))
	}
}

func TestCheckSaysWhatAPublisherCannotSee(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	us.Grant("app", publisher)
	eu.Queue("out", nil)
	wantText(t, check(t, load(t, eu.Cluster("app"), us.Cluster("app"), queueLink)), `cannot see whether queue "in" exists`)
	wantText(t, check(t, load(t, eu.Cluster("app"), us.ManagedCluster("app"), queueLink)), `queue "in" does not exist`)
}
