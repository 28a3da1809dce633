//go:build clients

package clients

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const (
	queueLink    = "from: {cluster: eu, queue: rpc}, to: {cluster: us}"
	exchangeLink = "from: {cluster: eu, exchange: rpc, bindings: ['#']}, to: {cluster: us}"
)

var ocean = wan.Shape{RTT: 80 * time.Millisecond}

// rpcSite has a queue and an exchange, both named "rpc".
func rpcSite(t *testing.T, node *lab.Node) *lab.VHost {
	v := node.VHost(t)
	v.Queue("rpc", lab.Classic)
	v.Exchange("rpc", "topic")
	return v
}

// wantAnswers makes count calls at once with each kind of address.
func wantAnswers(t *testing.T, from *lab.VHost, exchange string, count int, kinds ...string) {
	t.Helper()
	for _, kind := range kinds {
		if got := answered(t, "rpc.py", "call", from.URI(), exchange, "rpc", kind, strconv.Itoa(count)); got != count {
			t.Errorf("%d of %d calls with a %s address were answered", got, count, kind)
		}
	}
}

func replyQueues(t *testing.T, v *lab.VHost) (count int) {
	var queues []struct{ Name string }
	v.Node.Get(t, "queues/"+v.Name+"?disable_stats=true&columns=name", &queues)
	for _, queue := range queues {
		if strings.Contains(queue.Name, ".reply.") {
			count++
		}
	}
	return count
}

func TestPikaCallsAreAnswered(t *testing.T) {
	for name, c := range map[string]struct {
		link, exchange, near, far string
		relayed                   bool
	}{
		"queue, pushing":             {queueLink, "", "eu", "us", false},
		"queue, pulling, relayed":    {queueLink + ", run_at: destination", "", "us", "eu", true},
		"exchange, pushing, relayed": {exchangeLink, "rpc", "eu", "us", true},
		"exchange, pulling":          {exchangeLink + ", run_at: destination", "rpc", "us", "eu", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eu, us, line := rpcSite(t, euNode), rpcSite(t, usNode), wan.New(t, ocean)
			keys, file := map[string]string{}, ""
			if c.relayed {
				pki, listen := lab.NewPKI(t), lab.FreeAddress()
				pair := pki.Issue(t, lab.Certificate{Name: "site"})
				file = fmt.Sprintf("relay_tls: {ca_file: %q, cert_file: %q, key_file: %q}\n", pki.CAFile, pair.CertFile, pair.KeyFile)
				keys[c.far] = fmt.Sprintf("relay: {address: %q, listen: %q}", line.Route(listen), listen)
			}
			file += fmt.Sprintf("clusters: {eu: %s, us: %s}\nlinks: [{name: rpc, replies: true, %s}]\n",
				cluster(line, eu, keys["eu"]), cluster(line, us, keys["us"]), c.link)
			if c.relayed {
				sidecar.Start(t, file, "--site", c.far).WaitLog("Relay is listening")
			}
			serve(t, us, "rpc", "rpc.py", "serve", us.URI(), "rpc", "rpc")
			running := run(t, file, c.near)

			wantAnswers(t, eu, c.exchange, 10, "temporary", "direct")
			running.WaitMetric(20, "wanbridge_replies_total", "outcome=returned")
		})
	}
}

func TestPikaCallsAreAnsweredAlongAChainAndLeaveNothing(t *testing.T) {
	t.Parallel()
	eu, us, ap, line := rpcSite(t, euNode), rpcSite(t, usNode), rpcSite(t, euNode), wan.New(t, ocean)
	file := fmt.Sprintf(`
clusters: {eu: %s, us: %s, ap: %s}
defaults: {replies: true, reply_timeout: 8s}
links: [{name: rpc, %s}, {name: onward, from: {cluster: us, queue: rpc}, to: {cluster: ap}}]
`, cluster(line, eu, ""), cluster(line, us, ""), cluster(line, ap, ""), queueLink)
	serve(t, ap, "rpc", "rpc.py", "serve", ap.URI(), "rpc")
	run(t, file, "us")
	run(t, file, "eu")

	wantAnswers(t, eu, "", 10, "temporary", "direct")
	lab.Eventually(t, "the reply queues to go", func() bool { return replyQueues(t, us)+replyQueues(t, ap) == 0 })
}

func TestAThousandCallersAtOnceAreAnswered(t *testing.T) {
	t.Parallel()
	eu, us, line := rpcSite(t, euNode), rpcSite(t, usNode), wan.New(t, ocean)
	running := run(t, fmt.Sprintf("clusters: {eu: %s, us: %s}\nlinks: [{name: rpc, replies: true, %s}]\n",
		cluster(line, eu, ""), cluster(line, us, ""), queueLink), "eu")

	// The server starts only once all the addresses are held.
	var callers sync.WaitGroup
	defer callers.Wait()
	callers.Go(func() { wantAnswers(t, eu, "", 1000, "direct") })
	us.WaitDepth("rpc", 1000)
	running.WaitMetric(1000, "wanbridge_reply_addresses")
	serve(t, us, "rpc", "rpc.py", "serve", us.URI(), "rpc")
	running.WaitMetric(1000, "wanbridge_replies_total", "outcome=returned")
}
