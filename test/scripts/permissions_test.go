package scripts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
	"github.com/wanbridge/wanbridge/internal/ops/preflight"
	"github.com/wanbridge/wanbridge/internal/transport/dial"
	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

// The scripts here follow the passive declares of rabbit_channel.erl, at the tag of each version.

// publisher has what docs/permissions.md asks for at a destination.
var publisher = scripted.Permissions{Write: `^amq\.default$`}

func network() amqp091.Network { return amqp091.Network{Dialer: dial.New(nil)} }

// check returns what `check --online` would print.
func check(t *testing.T, cfg *config.Config) string {
	return fmt.Sprint(preflight.Check(t.Context(), cfg, network()))
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want %q in it", got, want)
	}
}

func TestUserWhoMayOnlyPublishLearnsThatTheQueueIsMissing(t *testing.T) {
	t.Parallel()
	for _, managed := range []bool{false, true} {
		t.Run(fmt.Sprint("management ", managed), func(t *testing.T) {
			t.Parallel()
			eu, us := scripted.Start(t, "4.3.5"), scripted.Start(t, "4.3.5")
			us.Grant("app", publisher)
			eu.Queue("out", nil)
			sent := eu.Send("out", 20)
			entry, remedy := us.Cluster("app"), "or create it"
			if managed {
				entry, remedy = us.ManagedCluster("app"), "configure permission"
			}
			if link := run(t, eu.Cluster("app"), entry, queueLink).says(remedy); link.State != "down" {
				t.Errorf("the link is %s", link.State)
			}
			us.Queue("in", nil)
			wantEmptied(t, eu, "out")
			if got := us.Look("in").Bodies(); len(got) < len(sent) || len(eu.Look("wanbridge.l.parked").Ready) > 0 {
				t.Errorf("%v arrived, and %d are parked", got, len(eu.Look("wanbridge.l.parked").Ready))
			}
		})
	}
}

func TestOnDemandLinkNamesThePermissionToLook(t *testing.T) {
	t.Parallel()
	for version, permission := range map[string]string{"4.3.0": "configure permission", "4.3.5": "read permission"} {
		eu, us := scripted.Start(t, version), scripted.Start(t, version)
		us.Grant("app", publisher)
		eu.Queue("out", nil)
		us.Queue("in", nil)
		run(t, eu.Cluster("app"), us.Cluster("app"), strings.Replace(queueLink, "l,", "l, on_demand: true,", 1)).says(permission)
	}
}
