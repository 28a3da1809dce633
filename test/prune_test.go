package test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

func TestPruneDeletesOnlyWhatIsNamedUnusedAndEmpty(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Exchange("orders", "topic")
	d.eu.Queue("out", nil)
	d.eu.Queue("theirs", nil)
	const federated, federating = "federation: orders -> old", "federation: orders -> live"
	d.eu.Queue(federated, nil)
	d.eu.Queue(federating, nil)
	_, err := d.eu.Channel().Consume(federating, "", false, false, false, false, nil)
	lab.Must(t, err)
	otherFile := sidecar.Start(t, d.file("name: other, from: {cluster: eu, queue: theirs}, to: {cluster: us, queue: in}"))
	s := sidecar.Start(t, d.file(deskQueueLink, "name: old, from: {cluster: eu, exchange: orders, bindings: ['#']}, to: {cluster: us, queue: in}"))
	s.WaitRunning()
	otherFile.WaitRunning()
	s.Stop()
	s.Rewrite(d.file(deskQueueLink))
	d.eu.Publish(lab.NewLedger(), lab.Traffic{Exchange: "orders", Count: 7})

	list := s.Run("prune")
	wantSuccess(t, list, federated, "wanbridge.old.parked")
	if !regexp.MustCompile(`old +7 +wanbridge.old\n`).MatchString(list.Stdout) || regexp.MustCompile(`live|other|wanbridge\.a`).MatchString(list.Stdout) {
		t.Errorf("the list is wrong:\n%s", list.Stdout)
	}
	wantFailure(t, s.Run("prune", federated, "old"), "holds 7", "nothing was deleted", "--force")
	wantFailure(t, s.Run("prune", "--force", "a"), "belongs to a link of the file")
	wantFailure(t, s.Run("prune", "--force", "wanbridge.other.parked"), "a link that is running")
	wantFailure(t, s.Run("prune", "--force", federating), "has a consumer")
	wantFailure(t, s.Run("prune", "--force", "theirs"), "neither a queue")
	wantFailure(t, s.Run("prune", "--cluster", "ap"), "names no cluster")

	wantSuccess(t, s.Run("prune", federated), "deleted queue")
	wantSuccess(t, s.Run("prune", "--force", "old"), "with 7 messages")
	wantSuccess(t, s.Run("prune"), "nothing to prune")
	otherFile.Stop()
	d.wantObjects(d.eu, "queues", "out", "theirs", federating,
		"wanbridge.a.parked", "wanbridge.a.pause", "wanbridge.other.parked", "wanbridge.other.pause")
}

func TestPruneSparesTheLinksOfPatternsAndSuperStreams(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.eu.Queue("jobs.1", nil)
	d.eu.Queue("jobs.2", nil)
	lab.Must(t, d.eu.Do(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare("audit", "direct", true, false, false, false, amqp.Table{"x-super-stream": true})
	}))
	d.eu.Queue("audit-0", lab.Stream)
	lab.Must(t, d.eu.Do(func(ch *amqp.Channel) error {
		return ch.QueueBind("audit-0", "0", "audit", false, amqp.Table{"x-stream-partition-order": int64(0)})
	}))
	path := d.write("name: jobs, from: {cluster: eu, queue_pattern: '^jobs'}, to: {cluster: us}",
		"name: audit, from: {cluster: eu, super_stream: audit}, to: {cluster: us, super_stream: audit}")
	wantSuccess(t, sidecar.Run(t, "pause", "jobs", "--config", path))
	wantSuccess(t, sidecar.Run(t, "pause", "audit-0", "--config", path), "audit-0 paused")
	d.eu.Delete("queues", "jobs.2")

	list := sidecar.Run(t, "prune", "--config", path)
	if wantSuccess(t, list, "jobs_jobs-2_"); strings.Count(list.Stdout, "wanbridge.") != 1 {
		t.Errorf("want only the link whose queue is gone:\n%s", list.Stdout)
	}
	d.wantObjects(d.us, "queues")
}

func TestPruneNeedsNoManagementAPIForANamedLink(t *testing.T) {
	t.Parallel()
	d := newDesk(t)
	d.euAccess, d.usAccess = fmt.Sprintf("uri: %q", d.eu.URI()), fmt.Sprintf("uri: %q", d.us.URI())
	d.eu.Queue("wanbridge.old", lab.Quorum)
	d.eu.Queue("wanbridge.old.bindings", nil)
	d.eu.Post("", "wanbridge.old.bindings", amqp.Publishing{Body: []byte("a record")})
	d.us.Queue("wanbridge.old", nil)
	path := d.write(deskQueueLink)

	wantFailure(t, sidecar.Run(t, "prune", "--config", path), "Add management")
	wantFailure(t, sidecar.Run(t, "prune", "old", "--config", path), "is both in", "--cluster")
	wantSuccess(t, sidecar.Run(t, "prune", "wanbridge.old", "--cluster", "eu", "--config", path))
	d.wantObjects(d.eu, "queues")
	d.wantObjects(d.us, "queues", "wanbridge.old")
}
