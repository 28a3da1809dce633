package definitions

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/wire/management"
)

type table = management.Table

var (
	asTheyAre = config.Definitions{Name: "shop", Kinds: []config.DefinitionKind{config.Exchanges, config.Queues, config.Bindings, config.Policies}}
	toQuorum  = config.Definitions{Name: "shop", Kinds: asTheyAre.Kinds, QueueType: "quorum"}
)

func blue() vhost { return vhost{version: "3.13.7", settings: &management.VHost{}} }
func green() vhost {
	return vhost{version: "4.2.5", settings: &management.VHost{DefaultQueueType: "quorum"}}
}

func classic(name string, arguments table) management.Queue {
	return management.Queue{Name: name, Type: "classic", Durable: true, Arguments: arguments}
}

func topic(name string) management.Exchange {
	return management.Exchange{Name: name, Type: "topic", Durable: true}
}

func bound(queue, exchange string) management.Binding {
	return management.Binding{Source: exchange, Destination: queue, DestinationType: "queue", Key: "#"}
}

func forAll(name string, priority float64, definition table) management.Policy {
	return management.Policy{Name: name, Pattern: ".", ApplyTo: "queues", Priority: priority, Definition: definition}
}

// wantChanges compares each change, as `diff` would print it, with the start of a line.
func wantChanges(t *testing.T, d *Diff, want ...string) {
	t.Helper()
	var got []string
	for _, c := range d.Changes {
		got = append(got, string(c.Action)+" "+c.String())
	}
	if !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Fatalf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func wantTable(t *testing.T, got, want table) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOnlyWhatApplicationsKeepIsCopied(t *testing.T) {
	from, spec := blue(), asTheyAre
	spec.Except = []string{`^tmp\.`}
	from.queues = []management.Queue{
		classic("orders", nil), classic("tmp.1", nil), classic("wanbridge.l", nil), classic("amq.gen-1", nil), classic("mqtt-subscription-a", nil),
		classic("upstream's", table{"x-internal-purpose": "federation"}),
		{Name: "transient"}, {Name: "mine", Durable: true, Exclusive: true}, {Name: "auto", Durable: true, AutoDelete: true},
	}
	from.exchanges = []management.Exchange{
		topic(""), topic("amq.topic"), topic("amq.rabbitmq.trace"), topic("wanbridge.@status"), topic("tmp.x"), {Name: "feeds"}, {Name: "replies"},
	}
	for _, q := range from.queues {
		from.bindings = append(from.bindings, bound(q.Name, ""), bound(q.Name, "amq.topic"))
	}
	from.bindings = append(from.bindings, bound("orders", "feeds"), bound("auto", "replies"), bound("orders", "tmp.x"), bound("orders", "amq.rabbitmq.trace"))
	for _, name := range []string{"wanbridge", "wanbridge.l", "tmp.p", "wanbridges"} {
		from.policies = append(from.policies, management.Policy{Name: name, Pattern: "^$", Definition: table{"overflow": "drop-head"}})
	}
	wantChanges(t, compare(spec, Options{}, from, green()),
		`create policy "wanbridges"`, `create exchange "feeds"`, `create queue "orders"`,
		`create binding of queue "orders" to exchange "amq.topic"`, `create binding of queue "orders" to exchange "feeds"`)
}

func TestConversionDropsWhatQuorumQueuesRefuseAndSaysWhich(t *testing.T) {
	from := blue()
	from.queues = []management.Queue{
		classic("q", table{"x-max-priority": int64(5), "x-queue-mode": "lazy", "x-overflow": "reject-publish-dlx", "x-custom": true}),
		{Name: "s", Type: "stream", Durable: true, Arguments: table{"x-max-length-bytes": int64(9)}},
	}
	from.policies = []management.Policy{{
		Name: "p", Pattern: ".", ApplyTo: "classic_queues",
		Definition: table{"ha-mode": "all", "queue-mode": "lazy", "federation-upstream-set": "all", "dead-letter-exchange": "dead"},
	}}
	d := compare(toQuorum, Options{}, from, green())
	wantChanges(t, d,
		`create policy "p": without federation-upstream-set, since upstreams are not copied; without ha-mode, queue-mode, which quorum queues refuse; for quorum_queues`,
		`create queue "q": without x-max-priority, x-queue-mode, which quorum queues refuse; with x-overflow reject-publish`, `create queue "s"`)
	wantTable(t, d.Changes[0].policy.Definition, table{"dead-letter-exchange": "dead"})
	wantTable(t, d.Changes[1].queue.Arguments, table{"x-queue-type": "quorum", "x-overflow": "reject-publish", "x-custom": true})
	wantTable(t, d.Changes[2].queue.Arguments, table{"x-queue-type": "stream", "x-max-length-bytes": int64(9)})
	if len(from.queues[0].Arguments) != 4 || len(from.policies[0].Definition) != 4 {
		t.Error("the management client's shared reply was changed")
	}
}

func TestClassicQueuesLoseOnlyTheirMirroringOnRabbitMQ4(t *testing.T) {
	from := blue()
	from.queues = []management.Queue{classic("q", table{"x-max-priority": int64(5), "x-expires": int64(9)})}
	from.policies = []management.Policy{forAll("p", 0, table{"ha-mode": "all", "queue-mode": "lazy"})}
	d := compare(asTheyAre, Options{}, from, green())
	wantChanges(t, d, `create policy "p": without ha-mode, since`, `create queue "q": it discards by x-expires`)
	wantTable(t, d.Changes[1].queue.Arguments, table{"x-queue-type": "classic", "x-max-priority": int64(5), "x-expires": int64(9)})
	wantTable(t, compare(asTheyAre, Options{}, from, blue()).Changes[0].policy.Definition, from.policies[0].Definition)
}

func TestKeysThatDiscardAreHeldBackAndNeverTakenAway(t *testing.T) {
	from, to := blue(), green()
	whole := table{"message-ttl": int64(5), "dead-letter-exchange": "dead"}
	from.policies = []management.Policy{
		forAll("expiry", 1, table{"expires": int64(5)}), forAll("ttl", 2, whole), forAll("retention", 0, table{"max-age": "1D", "max-length-bytes": int64(5)}),
	}
	d := compare(asTheyAre, Options{}, from, to)
	wantChanges(t, d, `create policy "ttl"`, `hold policy "ttl": it would discard by message-ttl`, `hold policy "expiry"`, `create policy "retention"`)
	wantTable(t, d.Changes[0].policy.Definition, table{"dead-letter-exchange": "dead"})

	to.policies = []management.Policy{*d.Changes[0].policy, *d.Changes[3].policy}
	wantChanges(t, compare(asTheyAre, Options{}, from, to), `hold policy "ttl"`, `hold policy "expiry"`)
	d = compare(asTheyAre, Options{DiscardingPolicies: true}, from, to)
	wantChanges(t, d, `update policy "ttl": message-ttl is unset, and should be 5`, `create policy "expiry"`)
	wantTable(t, d.Changes[0].policy.Definition, whole)

	to.policies = slices.Clone(from.policies)
	wantChanges(t, compare(asTheyAre, Options{}, from, to))
	from.policies[1].Pattern = "wider"
	wantChanges(t, compare(asTheyAre, Options{}, from, to), `hold policy "ttl": pattern is ".", and should be "wider"`)
}

func TestEmptiedPolicyStillKeepsOthersOffItsQueues(t *testing.T) {
	from := blue()
	from.queues = []management.Queue{classic("payments", nil)}
	from.policies = []management.Policy{forAll("ha", 5, table{"ha-mode": "all"})}
	d := compare(toQuorum, Options{}, from, green())
	if wantChanges(t, d, `create queue "payments"`); !strings.HasPrefix(d.Warnings[0], `policy "ha" is left out, as it is empty without ha-mode`) {
		t.Errorf("the warnings are %q", d.Warnings)
	}
	from.policies = append(from.policies, forAll("ttl", 0, table{"message-ttl": int64(5)}))
	wantChanges(t, compare(toQuorum, Options{}, from, green()),
		`create policy "ha": without ha-mode, which quorum queues refuse; with a length that no queue reaches`, `hold policy "ttl"`, `create queue`)
}

func TestQueueThatComesUnderAnotherPolicyIsNamed(t *testing.T) {
	from := blue()
	from.queues = []management.Queue{classic("payments", nil)}
	from.policies = []management.Policy{forAll("limit", 0, table{"delivery-limit": int64(1)})}
	want := `1 queue, such as "payments", will have policy "limit", and at the source no policy`
	if d := compare(toQuorum, Options{}, from, green()); !slices.Contains(d.Warnings, want) {
		t.Errorf("the warnings are %q, want %q", d.Warnings, want)
	}
}

func streamNamed(name string) management.Queue {
	return management.Queue{Name: name, Type: "stream", Durable: true}
}

func TestStreamThatComesUnderAQueuesLimitIsNamed(t *testing.T) {
	from := blue()
	from.queues = []management.Queue{streamNamed("log")}
	from.policies = []management.Policy{forAll("ha", 0, table{"ha-mode": "all", "max-length-bytes": int64(5)})}
	want := `1 queue, such as "log", will have policy "ha", and at the source no policy`
	if d := compare(toQuorum, Options{}, from, green()); !slices.Contains(d.Warnings, want) {
		t.Errorf("the warnings are %q, want %q", d.Warnings, want)
	}
}

func TestRetentionThatWouldCutTheDestinationsOwnStreamIsHeldBack(t *testing.T) {
	for _, retention := range []management.Policy{
		forAll("p", 0, table{"max-age": "1D"}), {Name: "p", Pattern: ".", ApplyTo: "streams", Definition: table{"max-length-bytes": int64(5)}},
	} {
		from, to := blue(), green()
		from.policies, from.queues, to.queues = []management.Policy{retention}, []management.Queue{streamNamed("both")}, []management.Queue{streamNamed("both")}
		wantChanges(t, compare(asTheyAre, Options{}, from, to), `create policy "p"`)
		to.queues = append(to.queues, streamNamed("archive"))
		wantChanges(t, compare(asTheyAre, Options{}, from, to), `hold policy "p": it would discard from stream "archive"`, "extra")
		wantChanges(t, compare(asTheyAre, Options{DiscardingPolicies: true}, from, to), `create policy "p"`, "extra")
		to.policies = []management.Policy{forAll("keep", 1, table{"max-age": "9Y"})}
		wantChanges(t, compare(asTheyAre, Options{}, from, to), `create policy "p"`, "extra", "extra")
	}
}

func TestHeldPolicyStillKeepsOneThatDiscardsOffItsQueues(t *testing.T) {
	from, to := blue(), green()
	short := forAll("short", 0, table{"message-ttl": int64(5)})
	from.policies, to.policies = []management.Policy{short, forAll("long", 1, table{"message-ttl": int64(5000)})}, []management.Policy{short}
	d := compare(asTheyAre, Options{}, from, to)
	wantChanges(t, d, `create policy "long": with a length that no queue reaches`, `hold policy "long"`)
	wantTable(t, d.Changes[0].policy.Definition, table{"max-length": int64(1<<53 - 1)})
	to.policies = append(to.policies, *d.Changes[0].policy)
	wantChanges(t, compare(asTheyAre, Options{}, from, to), `hold policy "long"`)
	wantChanges(t, compare(asTheyAre, Options{DiscardingPolicies: true}, from, to), `update policy "long"`)
}

func TestNothingIsBoundToAnExchangeOfAnotherType(t *testing.T) {
	from, to := blue(), green()
	from.queues, from.bindings = []management.Queue{classic("q", nil)}, []management.Binding{bound("q", "x")}
	from.exchanges, to.exchanges = []management.Exchange{topic("x")}, []management.Exchange{{Name: "x", Type: "fanout", Durable: true}}
	wantChanges(t, compare(asTheyAre, Options{}, from, to), `drift exchange "x"`, `create queue "q"`,
		`drift binding of queue "q" to exchange "x" with key "#": it would route other messages`)
}

func TestWhatExistsIsNeverReplacedOrDeleted(t *testing.T) {
	from, to := blue(), green()
	from.queues = []management.Queue{classic("same", nil), classic("other", table{"x-max-length": int64(5)})}
	to.queues = []management.Queue{classic("same", table{"x-queue-type": "classic"}), {Name: "other", Type: "quorum", Durable: true}, classic("theirs", nil)}
	from.exchanges, to.exchanges = []management.Exchange{topic("x")}, []management.Exchange{{Name: "x", Type: "fanout", Durable: true}}
	from.bindings, to.bindings = []management.Binding{bound("same", "x")}, []management.Binding{bound("same", "x"), bound("other", "x")}
	wantChanges(t, compare(asTheyAre, Options{}, from, to),
		`drift exchange "x": type is "fanout", and should be "topic"`,
		`drift queue "other": type is "quorum", and should be "classic"; x-max-length is unset, and should be 5`,
		`extra queue "theirs"`, `extra binding of queue "other"`)
	wantChanges(t, compare(config.Definitions{Kinds: []config.DefinitionKind{config.Bindings}}, Options{}, from, green()),
		`drift binding of queue "same" to exchange "x" with key "#": the exchange is missing, and kinds leaves exchanges out; the queue is missing`)
}

func TestNamesCannotActOnTheTerminal(t *testing.T) {
	from := blue()
	from.queues = []management.Queue{classic("a\x1b[2J\nb", nil)}
	var out strings.Builder
	if compare(asTheyAre, Options{}, from, green()).WriteDiff(&out); strings.Contains(out.String(), "\x1b") || strings.Count(out.String(), "\n") != 2 {
		t.Errorf("got %q", out.String())
	}
}
