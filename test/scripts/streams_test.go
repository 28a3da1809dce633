package scripts

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

// The scripts here follow rabbit_stream_reader.erl at v4.3.5, unless they name another tag.

const (
	superStreamLink = "{name: l, from: {cluster: eu, super_stream: s, start: first}, to: {cluster: us, super_stream: s}}"

	codeUnavailable, codeVHostAccess = 0x06, 0x0c
)

func TestSuperStreamIsMirroredByAUserWhoMayOnlyRead(t *testing.T) {
	t.Parallel()
	for _, managed := range []bool{false, true} {
		t.Run(fmt.Sprint("management ", managed), func(t *testing.T) {
			t.Parallel()
			eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
			eu.Grant("app", scripted.Permissions{Configure: `^wanbridge\.`, Write: `^amq\.default$`, Read: `^(s|s-.*|wanbridge\..*)$`})
			eu.SuperStream("s", "a", "b")
			sent := eu.Send("s-b", 10)
			run(t, map[bool]string{false: eu.Cluster("app"), true: eu.ManagedCluster("app")}[managed], us.Cluster("app"), superStreamLink)
			wantStored(t, us, "s-b", sent)
		})
	}
}

func TestSuperStreamWhoseKeysAreNotItsNamesIsNotCreated(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Grant("app", scripted.Permissions{Configure: `^wanbridge\.`, Read: ".*"})
	eu.Exchange("s", "direct")
	eu.Queue("s-0", stream)
	eu.Bind("s-0", "s", "north")
	run(t, eu.ManagedCluster("app"), us.Cluster("app"), superStreamLink).says("does not show its binding key")
	if calls := us.Calls("stream.create-super-stream"); len(calls) > 0 {
		t.Errorf("created it all the same: %v", calls)
	}
}

func TestSuperStreamNamesThePermissionOnItsExchange(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Grant("app", scripted.Permissions{Configure: `^wanbridge\.`, Read: "^s-"})
	eu.SuperStream("s", "a")
	run(t, eu.Cluster("app"), us.Cluster("app"), superStreamLink).says("the super stream's own name")
}

func TestStreamIsCopiedWhateverItsNodesAreCalled(t *testing.T) {
	t.Parallel()
	for name, nodes := range map[string]scripted.Nodes{
		"the leader is drained, and left out":            {Self: "b", Replicas: []string{"b", "c"}},
		"Open and Metadata differ, as over TLS at 4.1.3": {Self: "a.tls", Leader: "a"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eu, us := scripted.Start(t, "4.1.3"), scripted.Start(t, "4.1.3")
			eu.Advertise(nodes)
			us.Advertise(nodes)
			eu.Queue("out", stream)
			sent := eu.Send("out", 10)
			run(t, eu.Cluster("app"), us.Cluster("app"), streamLink)
			wantStored(t, us, "in", sent)
		})
	}
}

func TestNodeWithoutTheStreamIsLeftThoughAllHaveOneName(t *testing.T) {
	t.Parallel()
	without, with, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	for _, node := range []*scripted.Broker{without, with} {
		node.Advertise(scripted.Nodes{Self: "balancer", Leader: "balancer", Replicas: []string{"balancer"}})
		node.Queue("out", stream)
	}
	without.On("stream.subscribe", scripted.Always(scripted.StreamCode(codeUnavailable)))
	sent := with.Send("out", 10)
	run(t, fmt.Sprintf("{uri: %q, stream_uri: [%q, %q]}", with.URI("app"), without.StreamURI("app"), with.StreamURI("app")), us.Cluster("app"), streamLink)
	wantStored(t, us, "in", sent)
}

func TestConnectionLimitOfTheStreamProtocolIsNamed(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", stream)
	var raised atomic.Bool
	us.On("stream.open", func(scripted.Call) scripted.Answer {
		if raised.Load() {
			return nil
		}
		return scripted.StreamCode(codeVHostAccess)
	})
	sent := eu.Send("out", 10)
	run(t, eu.Cluster("app"), us.Cluster("app"), streamLink).says("stream.max_connections")
	raised.Store(true)
	wantStored(t, us, "in", sent)
}

func TestTokenOverTheFirstFrameLimitIsNamed(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
	eu.Queue("out", stream)
	us.On("stream.sasl-authenticate", scripted.Always(scripted.HangUp))
	run(t, eu.Cluster("app"), strings.ReplaceAll(us.Cluster("app"), "secret", strings.Repeat("t", 9000)), streamLink).says("initial_frame_max")
}

// At v3.13.7, version 2 of the publish command is refused while the stream_filtering flag is off.
func TestBrokerOf313IsAskedWhichCommandsItTakes(t *testing.T) {
	t.Parallel()
	eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "3.13.7")
	eu.Queue("out", stream)
	sent := eu.Send("out", 10)
	run(t, eu.Cluster("app"), us.Cluster("app"), streamLink)
	if wantStored(t, us, "in", sent); len(us.Calls("stream.command-versions")) == 0 {
		t.Error("the link went by the broker's version")
	}
}
