//go:build slow

package test

import (
	"bufio"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

// Neither survey sees a connection or a message, since the link takes each message at once.
func TestSlowCutoverFindsAPublisherWithNoLastingConnection(t *testing.T) {
	t.Parallel()
	blue, green := blueAndGreen(t)
	for _, v := range []*lab.VHost{blue, green} {
		v.Put("queues", "orders", lab.Object{"durable": true, "arguments": lab.Classic})
	}
	running := sidecar.Start(t, fmt.Sprintf(`
clusters: {blue: %s, green: %s}
definitions: [{name: shop, from: {cluster: blue}, to: {cluster: green}}]
links: [{name: orders, from: {cluster: blue, queue: orders}, to: {cluster: green}}]`,
		managedCluster(euNode, administrator, blue.Name), managedCluster(usNode, administrator, green.Name)))
	running.WaitRunning()

	cutover := sidecar.Command(t, "cutover", "blue", "--vhost", blue.Name, "--config", running.Config)
	var findings strings.Builder
	cutover.Stdout = &findings
	progress, err := cutover.StderrPipe()
	lab.Must(t, err)
	lab.Must(t, cutover.Start())
	line, _ := bufio.NewReader(progress).ReadString('\n')
	wantText(t, line, "confirming")
	message := lab.Object{"properties": lab.Object{}, "routing_key": "orders", "payload": "late", "payload_encoding": "string"}
	lab.Must(t, euNode.Call(http.MethodPost, blue.Path("exchanges", "amq.default")+"/publish", message, nil))
	if cutover.Wait() == nil {
		t.Error("cutover said yes")
	}
	wantText(t, findings.String(), `something has published to "orders"`)
}
