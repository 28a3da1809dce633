package lab

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

// MaxMessageSize is the largest body that a node accepts.
const MaxMessageSize = 8 << 20

var plugins = []string{
	"rabbitmq_consistent_hash_exchange", "rabbitmq_recent_history_exchange",
	"rabbitmq_management", "rabbitmq_stream", "rabbitmq_auth_mechanism_ssl",
	"rabbitmq_shovel", "rabbitmq_shovel_management", "rabbitmq_federation", "rabbitmq_federation_management",
}

// Spec describes a cluster to start.
type Spec struct {
	Name     string // the cluster name that it reports
	Size     int    // nodes; one by default
	Version  string // of RabbitMQ; by default that in VersionVariable, or any
	Plugins  []string
	Config   string // more lines of rabbitmq.conf
	Advanced string // all of advanced.config
	// SlowStatistics keeps RabbitMQ's default interval. Tests wait less with a tenth of it, but each connection then costs the node far more.
	SlowStatistics bool
}

// Start starts clusters in parallel and returns all their nodes, in order. Each node costs about
// ten seconds of CPU.
func Start(t T, specs ...Spec) []*Node {
	t.Helper()
	return start(t, t, specs...)
}

// start reports failure to t, and leaves the nodes running until owner ends.
func start(t, owner T, specs ...Spec) []*Node {
	t.Helper()
	var nodes []*Node
	group, ctx := errgroup.WithContext(t.Context())
	for _, spec := range specs {
		nodes = append(nodes, prepare(t, owner, spec)...)
	}
	for _, node := range nodes {
		group.Go(func() error { return node.boot(ctx) })
	}
	Must(t, group.Wait())
	for _, spec := range specs {
		if spec.Size > 1 {
			first := slices.IndexFunc(nodes, func(n *Node) bool { return n.Name == spec.Name })
			Until(t, "cluster "+spec.Name+" to form", func() error { return nodes[first].clustered(spec.Size) })
		}
	}
	return nodes
}

func prepare(t, owner T, spec Spec) []*Node {
	t.Helper()
	install, err := findRabbitMQ(spec.Version)
	Must(t, err)
	dir := TempDir(owner)
	pki := newPKI(t, dir)
	certificate := pki.Issue(t, Certificate{Name: "broker"})
	epmd, err := startEPMD(t.Context(), owner, install)
	Must(t, err)

	nodes := make([]*Node, max(spec.Size, 1))
	for i := range nodes {
		name := fmt.Sprintf("rabbit%d", i+1)
		node := &Node{
			Name: spec.Name, ErlangName: name + "@localhost",
			AMQP: FreeAddress(), AMQPS: FreeAddress(), Stream: FreeAddress(), StreamTLS: FreeAddress(),
			Management: FreeAddress(), Distribution: FreeAddress(), EPMD: epmd,
			PKI: pki, Install: install, Dir: filepath.Join(dir, name),
		}
		owner.Cleanup(func() {
			if node.process != nil {
				node.process.Kill()
			}
		})
		nodes[i] = node
	}
	if !spec.SlowStatistics {
		spec.Config = "collect_statistics_interval = 500\n" + spec.Config
	}
	cookie := rand.Text()
	for _, node := range nodes {
		Must(t, os.Mkdir(node.Dir, 0o700))
		for name, text := range map[string]string{
			".erlang.cookie":  cookie,
			"rabbitmq.conf":   node.config(certificate) + discovery(nodes) + spec.Config + "\n",
			"advanced.config": cmp.Or(spec.Advanced, "[]."),
			"enabled_plugins": "[" + strings.Join(slices.Concat(plugins, spec.Plugins), ",") + "].",
		} {
			Must(t, os.WriteFile(filepath.Join(node.Dir, name), []byte(text), 0o600))
		}
	}
	return nodes
}

// startEPMD gives a cluster its own port mapper. The one that Erlang would start is a daemon,
// shared by the whole machine, that nothing stops.
func startEPMD(ctx context.Context, owner T, install Install) (string, error) {
	address := FreeAddress()
	epmd, err := StartProcess(exec.Command(filepath.Join(install.Erlang, "epmd"), "-address", "127.0.0.1", "-port", portOf(address)))
	if err != nil {
		return "", err
	}
	owner.Cleanup(epmd.Kill)
	return address, poll(ctx, func() error { return listening(address) })
}

func (n *Node) config(certificate KeyPair) string {
	return fmt.Sprintf(`cluster_name = %s
listeners.tcp.1 = %s
listeners.ssl.1 = %s
stream.listeners.tcp.1 = %s
stream.listeners.ssl.1 = %s
stream.advertised_host = localhost
management.tcp.ip = 127.0.0.1
management.tcp.port = %s
ssl_options.cacertfile = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = false
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
max_message_size = %d
`, n.Name, n.AMQP, n.AMQPS, n.Stream, n.StreamTLS, portOf(n.Management),
		n.PKI.CAFile, certificate.CertFile, certificate.KeyFile, MaxMessageSize)
}

func discovery(nodes []*Node) string {
	if len(nodes) == 1 {
		return ""
	}
	var lines strings.Builder
	lines.WriteString("cluster_formation.peer_discovery_backend = classic_config\n")
	for i, node := range nodes {
		fmt.Fprintf(&lines, "cluster_formation.classic_config.nodes.%d = %s\n", i+1, node.ErlangName)
	}
	return lines.String()
}
