//go:build clients

package clients

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

// The management API is cut off, so only an event can tell of the binding. The two nodes have the plugin's two formats.
func TestEventBindsWithWhatSetupPrints(t *testing.T) {
	for _, node := range []*lab.Node{euNode, usNode} {
		t.Run(node.Name, func(t *testing.T) {
			t.Parallel()
			from, to, api := rpcSite(t, node), rpcSite(t, node), wan.New(t, wan.Shape{})
			user := node.AddUser(t, "secret", "management")
			to.Permit(user, ".*", ".*", ".*")
			path := sidecar.WriteConfig(t, fmt.Sprintf(`
clusters:
  a: {uri: %q}
  b: {uri: "amqp://%s:secret@%s/%s", management: "http://%s", events_vhost: /}
links: [{name: l, from: {cluster: a, exchange: rpc, bindings: follow}, to: {cluster: b}}]
`, from.URIAt(wan.New(t, wan.Shape{}).Route(node.AMQP)), user, node.AMQP, to.Name, api.Route(node.Management)))
			if checked := sidecar.Run(t, "check", "--online", "--config", path); checked.Code == 0 || !strings.Contains(checked.Stderr, "may not enter") {
				t.Errorf("before setup, check says: %+v", checked)
			}
			printed := sidecar.Run(t, "setup", "--config", path, "--site", "b", "--format", "definitions")
			lab.Must(t, node.Call(http.MethodPost, "definitions", json.RawMessage(printed.Stdout), nil))
			if checked := sidecar.Run(t, "check", "--online", "--config", path); checked.Code != 0 || strings.Contains(checked.Stderr, "follow") {
				t.Errorf("after setup, check says: %+v", checked)
			}

			running := sidecar.StartFile(t, path)
			running.WaitRunning()
			running.WaitMetric(1, "wanbridge_binding_events_heard", "cluster=b")
			api.Cut()
			running.WaitLink("l", "the API to fail", func(l bridge.LinkStatus) bool { return strings.Contains(l.Reason, "last known bindings") })
			to.Bind("rpc", "rpc", "new")
			wantKeys(t, from, `[{new}]`)
		})
	}
}

func wantKeys(t *testing.T, v *lab.VHost, want string) {
	t.Helper()
	lab.Until(t, "the link's bindings", func() error {
		var bindings []struct {
			Key string `json:"routing_key"`
		}
		if v.Node.Get(t, v.Path("exchanges", "rpc")+"/bindings/source", &bindings); fmt.Sprint(bindings) != want {
			return fmt.Errorf("they are %v, want %s", bindings, want)
		}
		return nil
	})
}
