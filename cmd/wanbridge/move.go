package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/ops/move"
	"github.com/wanbridge/wanbridge/internal/terminal"
)

type moveCommand struct {
	job           move.Job
	from, to      brokerFlags
	exchange, key string
}

func newMove() *cobra.Command {
	var m moveCommand
	cmd := &cobra.Command{
		Use:   "move",
		Short: "Move the messages that a queue holds now, once",
		Long: `Move the messages that a queue holds now, in order and with a fresh hop trail. It needs no configuration file.
It succeeds only when every message is confirmed and acked, and is safe to interrupt.`,
		Example: `  wanbridge move --from amqp://ops@rabbit.eu/shop --from-password-file eu.secret --from-queue orders.failed --to-queue orders
  export WANBRIDGE_FROM=amqps://... WANBRIDGE_TO=amqps://...
  wanbridge move --from-queue payments --count 1000`,
		Args: cobra.NoArgs,
		RunE: m.run,
	}
	m.from.register(cmd, "from", "the source's AMQP `URI` (default $WANBRIDGE_FROM)")
	m.to.register(cmd, "to", "the destination's AMQP `URI` (default $WANBRIDGE_TO, or else the source)")
	flags := cmd.Flags()
	flags.StringVar(&m.job.From.Name, "from-queue", "", "the `queue` to take from")
	flags.StringVar(&m.job.To.Name, "to-queue", "", "the `queue` to move to, which is declared if missing (default: the same name)")
	flags.StringVar(&m.job.From.Name, "from-address", "", "the AMQP 1.0 `address` to take from, until it has had nothing for a few seconds")
	flags.StringVar(&m.job.To.Name, "to-address", "", "the AMQP 1.0 `address` to move to")
	flags.StringVar(&m.exchange, "to-exchange", "", "the `exchange` to publish to")
	flags.StringVar(&m.key, "to-routing-key", "", "the routing `key` for --to-exchange (default: each message's own)")
	flags.IntVar(&m.job.Count, "count", 0, "move at most this `many` (default: all)")
	flags.DurationVar(&m.job.Timeout, "timeout", 30*time.Second, "give up after this `long` in trouble with nothing moved")
	flags.IntVar(&m.job.MaxPrefetch, "max-prefetch", 0, "take at most this `many` in one round, as max_prefetch does for a link (default: 10000)")
	flags.BoolVar(&m.job.TrustUserID, "trust-user-id", false, "keep user ids, which needs the impersonator tag at the destination")
	allowEmpty(flags, "to-exchange", "to-routing-key")
	cmd.MarkFlagsOneRequired("from-queue", "from-address")
	cmd.MarkFlagsMutuallyExclusive("from-queue", "from-address")
	cmd.MarkFlagsMutuallyExclusive("to-queue", "to-exchange", "to-address")
	return cmd
}

func (m *moveCommand) run(cmd *cobra.Command, _ []string) error {
	if err := m.resolve(cmd.Flags().Changed); err != nil {
		return err
	}
	display, began := move.Display{Out: cmd.ErrOrStderr(), Bar: terminal.Is(cmd.ErrOrStderr())}, time.Now()
	result, err := m.job.Run(cmd.Context(), networkAt(""), func(p move.Progress) { display.Show(time.Now(), p) })
	display.Clear()
	m.job.Summarize(cmd.OutOrStdout(), result, time.Since(began), err == nil)
	return err
}

// resolve completes the job from the flags.
func (m *moveCommand) resolve(given func(flag string) bool) (err error) {
	const maxName = 255
	switch {
	case given("count") && m.job.Count < 1:
		return errors.New("--count must be 1 or more")
	case given("max-prefetch") && (m.job.MaxPrefetch < 1 || m.job.MaxPrefetch > math.MaxUint16):
		return errors.New("--max-prefetch must be from 1 to 65535")
	case m.job.Timeout < time.Second:
		return errors.New("--timeout must be 1s or more")
	case given("from-address") && m.job.To.Name == "" && !given("to-exchange"):
		return errors.New("--from-address needs --to-queue, --to-exchange or --to-address")
	case given("to-routing-key") && !given("to-exchange"):
		return errors.New("--to-routing-key needs --to-exchange")
	case given("to-exchange") && m.exchange == "" && m.key == "":
		return errors.New("--to-exchange is empty, which is the default exchange and needs --to-routing-key to name a queue")
	case max(len(m.job.From.Name), len(m.job.To.Name), len(m.exchange), len(m.key)) > maxName:
		return fmt.Errorf("a name or key is longer than %d bytes", maxName)
	}
	m.job.From.Kind, m.job.To.Kind, m.job.To.Name = config.Queue, config.Queue, cmp.Or(m.job.To.Name, m.job.From.Name)
	if given("to-exchange") {
		m.job.To.Kind, m.job.To.Name = config.Exchange, m.exchange
	}
	if given("to-routing-key") {
		m.job.To.RoutingKey = &m.key
	}
	if given("from-address") {
		m.job.From.Kind = config.AMQP10Address
	}
	if given("to-address") {
		m.job.To.Kind = config.AMQP10Address
	}
	if m.job.From.Cluster, err = m.from.cluster(m.job.From.Kind); err != nil {
		return err
	}
	if _, set := os.LookupEnv(m.to.variable()); set || m.to != (brokerFlags{flag: "to"}) {
		m.job.To.Cluster, err = m.to.cluster(m.job.To.Kind)
		return err
	}
	if m.job.To.Kind == m.job.From.Kind && m.job.To.Name == m.job.From.Name {
		return errors.New("the destination is the source; give --to, --to-queue or --to-exchange")
	}
	m.job.To.Cluster, err = m.from.cluster(m.job.To.Kind)
	return err
}

// brokerFlags describe a cluster in place of a file.
type brokerFlags struct {
	flag, uri, passwordFile   string
	caFile, certFile, keyFile string
}

func (b *brokerFlags) register(cmd *cobra.Command, flag, usage string) {
	b.flag = flag
	flags := cmd.Flags()
	flags.StringVar(&b.uri, flag, "", usage)
	flags.StringVar(&b.passwordFile, flag+"-password-file", "", "the `file` with the password")
	flags.StringVar(&b.caFile, flag+"-ca-file", "", "the `file` of CA certificates for amqps:// (default: the system's)")
	flags.StringVar(&b.certFile, flag+"-cert-file", "", "the `file` with a client certificate")
	flags.StringVar(&b.keyFile, flag+"-key-file", "", "the `file` with its key")
	cmd.MarkFlagsRequiredTogether(flag+"-cert-file", flag+"-key-file")
}

func (b *brokerFlags) variable() string { return "WANBRIDGE_" + strings.ToUpper(b.flag) }
func (b *brokerFlags) address() string  { return cmp.Or(b.uri, os.Getenv(b.variable())) }

// cluster returns the broker as it is reached for this kind of end.
func (b *brokerFlags) cluster(end config.Kind) (config.Cluster, error) {
	if _, set := os.LookupEnv(b.variable()); set && b.address() == "" {
		return config.Cluster{}, fmt.Errorf("%s is set but empty; set it to a URI, or unset it", b.variable())
	}
	if b.address() == "" {
		return config.Cluster{}, fmt.Errorf("give --%s, or set %s, to a URI such as amqp://user@host/vhost", b.flag, b.variable())
	}
	var protocol config.Protocol
	if end == config.AMQP10Address {
		protocol = config.AMQP10
	}
	cluster, err := protocol.ParseCluster("", b.address())
	if err != nil {
		return cluster, fmt.Errorf("--%s: %w", b.flag, err)
	}
	service := &cluster.AMQP
	if b.caFile+b.certFile != "" && !service.Addresses[0].TLS {
		return cluster, fmt.Errorf("--%s has certificate files, so its URI must start with amqps://", b.flag)
	}
	cluster.Name, service.Login.PasswordFile = service.Addresses[0].HostPort, b.passwordFile
	tls := &service.TLS
	tls.CAFile, tls.CertFile, tls.KeyFile = cmp.Or(b.caFile, tls.CAFile), cmp.Or(b.certFile, tls.CertFile), cmp.Or(b.keyFile, tls.KeyFile)
	return cluster, nil
}
