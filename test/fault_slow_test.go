//go:build slow

package test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestSlowDestinationFullForMinutes(t *testing.T) {
	t.Parallel()
	surviveFullDestination(t, 2*time.Minute+10*time.Second)
}

func TestSlowLeaderLossLosesNothing(t *testing.T) {
	t.Parallel()
	nodes := lab.Start(t, lab.Spec{Name: "trio", Size: 3})
	t.Run("URI list", func(t *testing.T) {
		surviveLeaderLoss(t, nodes, func(v *lab.VHost) string {
			return fmt.Sprintf("[%q, %q, %q]", v.URIAt(nodes[0].AMQP), v.URIAt(nodes[1].AMQP), v.URIAt(nodes[2].AMQP))
		})
	})
	t.Run("HAProxy", func(t *testing.T) {
		surviveLeaderLoss(t, nodes, func(v *lab.VHost) string {
			return v.URIAt(lab.HAProxy(t, nodes[0].AMQP, nodes[1].AMQP, nodes[2].AMQP))
		})
	})
}

// surviveLeaderLoss kills the node that leads both the source of one link and the destination of another.
func surviveLeaderLoss(t *testing.T, nodes []*lab.Node, uri func(*lab.VHost) string) {
	const count = 6000
	leader, single := nodes[0].VHost(t), usNode.VHost(t)
	survivor := nodes[1].Open(t, leader.Name)
	for _, queue := range []string{"out", "in"} {
		leader.Queue(queue, lab.Quorum)
		lab.Eventually(t, "the first node to lead three replicas", func() bool {
			var got struct {
				Leader string
				Online []string
			}
			err := leader.Node.Call("GET", leader.Path("queues", queue), nil, &got)
			return err == nil && got.Leader == leader.Node.ErlangName && len(got.Online) == len(nodes)
		})
	}
	single.Queue("out", lab.Classic)
	outward, inward := lab.NewLedger(), lab.NewLedger()
	leader.Send(outward, "out", count)
	single.Send(inward, "out", count)

	running := sidecar.Start(t, fmt.Sprintf(`
clusters: {trio: {uri: %s}, us: {uri: %q}}
defaults: {rate_limit: {messages: 500}}
links:
  - {name: outward, from: {cluster: trio, queue: out}, to: {cluster: us, queue: in}}
  - {name: inward, from: {cluster: us, queue: out}, to: {cluster: trio, queue: in}}`, uri(leader), single.URI()))
	waitForwarded(running, "outward", 500)
	waitForwarded(running, "inward", 500)
	nodes[0].Kill(t)
	if slices.ContainsFunc(running.Status().Links, func(l bridge.LinkStatus) bool { return l.ForwardedMessages >= count }) {
		t.Error("the leader died too late to show anything")
	}

	single.Receive("in", outward)
	running.WaitIdle("outward")
	running.WaitIdle("inward")
	single.Receive("in", outward)
	survivor.Receive("in", inward)
	t.Logf("from the cluster: %v; to it: %v", outward, inward)
	outward.WantAll(t)
	inward.WantAll(t)

	// The old lease is free again once its node is back, and that must not make a second replica active.
	nodes[0].Restart(t)
	second := sidecar.StartFile(t, running.Config, "--no-balance")
	second.WaitState("outward", "standby")
	lab.Throughout(t, 3*time.Second, func() error { return stateIs(second.Link("outward"), "standby") })
}

// The replica keeps the spare lease when the node returns, and the usual one is then free.
func TestSlowLinkOnTheSpareLeaseIsSeenByOtherFiles(t *testing.T) {
	t.Parallel()
	nodes := lab.Start(t, lab.Spec{Name: "trio", Size: 3})
	first, us := nodes[0].VHost(t), usNode.VHost(t)
	survivor := nodes[1].Open(t, first.Name)
	survivor.Queue("out", lab.Quorum)
	file := func(source *lab.VHost, name, destination string) string {
		return fmt.Sprintf(`
clusters: {trio: {uri: %q}, us: {uri: %q}}
links: [{name: %s, from: {cluster: trio, queue: out}, to: {cluster: us, queue: %s}}]`, source.URI(), us.URI(), name, destination)
	}
	stranded := sidecar.Start(t, file(first, "move", "in"))
	stranded.WaitRunning()
	nodes[0].Kill(t)
	stranded.Stop()
	sidecar.Start(t, file(survivor, "move", "in")).WaitRunning()
	nodes[0].Restart(t)

	stranded.Rewrite(file(survivor, "other", "in"))
	wantFailure(t, stranded.Run("prune", "move"), "a link that is running")
	namesake := sidecar.Start(t, file(survivor, "move", "elsewhere"))
	if link := namesake.WaitState("move", "down"); !strings.Contains(link.Reason, "another destination") {
		t.Errorf("the namesake is down for another reason: %+v", link)
	}
}

// From RabbitMQ 4.2, a dead node's exclusive queues stay locked.
func TestSlowUnorderedLinkStillBindsAfterLosingItsNode(t *testing.T) {
	t.Parallel()
	nodes := lab.Start(t, lab.Spec{Name: "trio", Size: 3})
	first, us := followSite(t, nodes[0]), followSite(t, usNode)
	survivor := nodes[1].Open(t, first.Name)
	file := func(v *lab.VHost, bindings string) string {
		return bindingsFile(unmanaged(v), unmanaged(us), bindings, "ordered: false")
	}
	sidecar.Start(t, file(first, "[old]")).WaitRunning()
	nodes[0].Kill(t)

	sidecar.Start(t, file(survivor, "[new]"))
	waitBound(t, survivor, "new")
}

func TestSlowChangedTokenIsSentOnOpenConnections(t *testing.T) {
	t.Parallel()
	const key = "a signing key that is long enough for HS256"
	node := lab.Start(t, lab.Spec{
		Name: "oauth", Plugins: []string{"rabbitmq_auth_backend_oauth2"},
		Config: "auth_backends.1 = internal\nauth_backends.2 = rabbit_auth_backend_oauth2",
		Advanced: `[{rabbitmq_auth_backend_oauth2, [{resource_server_id, <<"rabbitmq">>}, {key_config, [{default_key, <<"k">>},
			{signing_keys, #{<<"k">> => {map, #{<<"alg">> => <<"HS256">>, <<"kty">> => <<"MAC">>, <<"value">> => <<"` + key + `">>}}}}]}]}].`,
	})[0]
	token := func(expiry time.Time) string {
		encode := base64.RawURLEncoding.EncodeToString
		signed := encode([]byte(`{"alg":"HS256","typ":"JWT","kid":"k"}`)) + "." + encode(fmt.Appendf(nil,
			`{"sub":"bridge","aud":["rabbitmq"],"exp":%d,"scope":["rabbitmq.configure:*/*","rabbitmq.write:*/*","rabbitmq.read:*/*"]}`, expiry.Unix()))
		mac := hmac.New(sha256.New, []byte(key))
		mac.Write([]byte(signed))
		return signed + "." + encode(mac.Sum(nil))
	}

	s := sitesOn(t, atSource, euNode, node)
	sidecar.Binary(t) // built before the token's time starts to run
	expiry := time.Now().Add(20 * time.Second)
	file := newSecretFile(t, token(expiry))
	running, ledger := s.startWithDestination("uri: amqp://%s/%s, token_file: %q", node.AMQP, s.us.Name, file.path)
	s.drain(running, "move", ledger)

	file.write(token(expiry.Add(time.Hour)))
	lab.Throughout(t, time.Until(expiry)+3*time.Second, func() error { return stateIs(running.Link("move"), "running") })
	s.eu.Send(ledger, "out", 100)
	link := s.drain(running, "move", ledger)
	ledger.WantExactlyOnce(t)
	if link.Reconnects > 0 {
		t.Errorf("the connection did not outlive its first token: %+v", link)
	}
}
