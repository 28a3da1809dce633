package test

import (
	"fmt"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestPruneSkipsAnUnusedVHostThatTheUserCannotEnter(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	user := euNode.AddUser(t, "secret", "management")
	d.eu.Permit(user, ".*", ".*", ".*")
	d.eu.Queue("wanbridge.old.parked", nil)
	link := fmt.Sprintf("name: a, from: {cluster: eu, vhost: %q, queue: out}, to: {cluster: us, queue: in}", d.eu.Name)
	const skipped = `skipped vhost "/" of eu`

	d.euAccess = fmt.Sprintf(`uri: "amqp://%s:secret@%s"`, user, euNode.AMQP)
	unmanaged := d.write(link)
	d.euAccess += fmt.Sprintf(", management: %q", euNode.ManagementURL())
	wantSuccess(t, sidecar.Run(t, "prune", "--config", d.write(link)), skipped, "wanbridge.old.parked")
	wantFailure(t, sidecar.Run(t, "prune", "--config", d.write(link), "--cluster", "eu", "--vhost", "/"), `vhost "/" of eu`)
	wantSuccess(t, sidecar.Run(t, "prune", "--config", unmanaged, "old"), skipped, "deleted")
}
