package scripts

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/scripted"
)

// The scripts here follow rabbit_mgmt_wm_queue.erl at v4.2.4 and v4.2.5.

func TestPolicyThatIsNotShownIsNotTakenForNone(t *testing.T) {
	t.Parallel()
	for version, finding := range map[string]string{"4.2.4": "statistics off", "4.2.5": "after 3 redeliveries"} {
		eu, us := scripted.Start(t, version), scripted.Start(t, version)
		eu.DisableStats()
		eu.Queue("out", quorum)
		eu.SetPolicy("out", scripted.Table{"delivery-limit": int64(3)})
		wantText(t, check(t, load(t, eu.ManagedCluster("app"), us.Cluster("app"), queueLink)), finding)
	}
}

func TestConsumersThatAreNotShownAreNotTakenForNone(t *testing.T) {
	t.Parallel()
	eu, c := scripted.Start(t, "4.2.5"), newClient(t)
	eu.Queue("out", nil)
	c.broker.DisableStats()
	_, err := c.Consume("q", "federation-link-eu", true, false, false, false, nil)
	lab.Must(t, err)
	link := strings.NewReplacer("l,", "l, on_demand: true,", "queue: in", "queue: q").Replace(queueLink)
	run(t, eu.Cluster("app"), c.broker.ManagedCluster("app"), link).says("statistics are turned off")
}
