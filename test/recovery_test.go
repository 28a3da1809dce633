package test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	client "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
	"github.com/wanbridge/wanbridge/internal/rabbitmq/stream"
)

// recoveryBlocks returns the code blocks of a language in a section of docs/recovery.md.
func recoveryBlocks(t *testing.T, section, language string) (blocks []string) {
	t.Helper()
	page, err := os.ReadFile("../docs/recovery.md")
	lab.Must(t, err)
	_, text, _ := strings.Cut(string(page), "\n## "+section+"\n")
	text, _, _ = strings.Cut(text, "\n## ")
	for _, found := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, found[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("the section %q has no %s", section, language)
	}
	return blocks
}

// recoverySite is the file of docs/recovery.md on real brokers, with an application that moves between them.
type recoverySite struct {
	t          *testing.T
	eu, us     *lab.VHost
	toEU       *wan.Line // all that wanbridge sends to eu; a cut is the loss of that site
	links      string
	clusters   string
	partitions []string // the binding keys of a super stream; nil for a stream
	car        *sidecar.Sidecar

	ledgers []*lab.Ledger // one for each stretch of publishing
	mu      sync.Mutex
	handled map[string]int // how often the application has handled each message
}

func newRecoverySite(t *testing.T, partitions ...string) *recoverySite {
	t.Parallel()
	r := &recoverySite{
		t: t, eu: euNode.VHost(t), us: usNode.VHost(t), toEU: wan.New(t, wan.Shape{RTT: 10 * time.Millisecond}),
		partitions: partitions, handled: map[string]int{},
	}
	r.clusters = fmt.Sprintf("clusters: {eu: {%s}, us: {%s}}\ndefaults: {reconnect_delay: 500ms}\nlinks:\n",
		streamAccess(r.toEU.URI(r.eu), r.toEU.StreamURI(r.eu)), streamAccess(r.us.URI(), r.us.StreamURI()))
	_, r.links, _ = strings.Cut(recoveryBlocks(t, "Set it up", "yaml")[0], "links:\n")
	if partitions == nil {
		r.eu.Queue("payments", lab.Stream)
		return r
	}
	if !euNode.Version(t).AtLeast(3, 11) {
		t.Skip("a consumer of a super stream needs RabbitMQ 3.11")
	}
	r.links = strings.ReplaceAll(r.links, "stream:", "super_stream:")
	streamSuper(t, r.eu, "payments", partitions...)
	spare := slices.Clone(partitions)
	slices.Reverse(spare) // so that only the source could say which partition's link is which
	streamSuper(t, r.us, "payments", spare...)
	return r
}

// run runs a block of the page's commands, and returns what they print.
func (r *recoverySite) run(script string) (output string) {
	r.t.Helper()
	for line := range strings.Lines(strings.TrimSpace(script)) {
		result := r.car.Run(strings.Fields(line)[1:]...)
		if result.Code != 0 || result.Stderr != "" {
			r.t.Fatalf("%s: %+v", line, result)
		}
		output += result.Stdout
	}
	return output
}

// publish keeps publishing at a site until the result is called.
func (r *recoverySite) publish(at *lab.VHost) (stop func()) {
	traffic := []lab.Traffic{{Key: "payments", Rate: 40}}
	if r.partitions != nil {
		traffic = nil
		for _, key := range r.partitions {
			traffic = append(traffic, lab.Traffic{Exchange: "payments", Key: key, Rate: 25})
		}
	}
	var stops []func()
	for _, each := range traffic {
		ledger := lab.NewLedger()
		r.ledgers, stops = append(r.ledgers, ledger), append(stops, at.Flow(ledger, each))
		r.awaitMore(ledger)
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
	}
}

func (r *recoverySite) awaitMore(ledger *lab.Ledger) {
	before := ledger.Sent()
	lab.Eventually(r.t, "more traffic", func() bool { return ledger.Sent() >= before+15 })
}

// consume runs the application at a site. Stopping it returns the messages that it handled there.
func (r *recoverySite) consume(at *lab.VHost) (stop func() map[string]int) {
	here := map[string]int{}
	stopConsumer := streams.Connect(r.t, at).Application("billing", "payments", r.partitions != nil, func(body []byte) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.handled[string(body)]++
		here[string(body)]++
	})
	return func() map[string]int { stopConsumer(); return here }
}

// awaitHandled waits until the application has handled all that was confirmed so far in the ledgers from an index on.
func (r *recoverySite) awaitHandled(from int) {
	r.t.Helper()
	for _, ledger := range r.ledgers[from:] {
		sent := ledger.Sent()
		lab.Until(r.t, "the application handles every message", func() error {
			r.mu.Lock()
			defer r.mu.Unlock()
			n := 0
			for body := range r.handled {
				if number, ours := ledger.Number([]byte(body)); ours && number < sent {
					n++
				}
			}
			if n < sent {
				return fmt.Errorf("it has handled %d of %d", n, sent)
			}
			return nil
		})
	}
}

// awaitCarried waits until a link has carried the offsets that the application has stored at a site by now.
func (r *recoverySite) awaitCarried(link string, from *lab.VHost) {
	r.t.Helper()
	source, stored := streams.Connect(r.t, from), map[string]uint64{}
	lab.Until(r.t, "the offsets are carried by "+link, func() error {
		result := r.car.Run("offsets", link, "--json")
		if result.Code != 0 || strings.Count(result.Stdout, "\n") != max(len(r.partitions), 1) {
			return fmt.Errorf("%+v", result)
		}
		for line := range strings.Lines(result.Stdout) {
			var state stream.CopyState
			lab.Must(r.t, json.Unmarshal([]byte(line), &state))
			if _, known := stored[state.Stream]; !known {
				offset, err := source.QueryOffset("billing", state.Stream)
				if err != nil {
					return err
				}
				stored[state.Stream] = uint64(offset)
			}
			if c := state.Consumers[0]; c.State != stream.Carried || *c.SourceOffset < stored[state.Stream] {
				time.Sleep(250 * time.Millisecond) // each look starts a process
				return fmt.Errorf("want offset %d in %s", stored[state.Stream], line)
			}
		}
		return nil
	})
}

// failOver runs the application at eu until that site is lost, and then at us. It returns how to stop it there.
func (r *recoverySite) failOver() (stop func()) {
	t := r.t
	stopPublishers, stopConsumer := r.publish(r.eu), r.consume(r.eu)
	r.awaitHandled(0)
	early := stopConsumer() // whose offset is carried before the loss, so none of these may come again
	stopConsumer = r.consume(r.eu)
	r.awaitCarried("out", r.eu)
	r.toEU.Cut()
	stopConsumer()
	for _, ledger := range r.ledgers {
		r.awaitMore(ledger) // which never cross
	}
	stopPublishers()

	output := r.run(recoveryBlocks(t, "Fail over", "sh")[0])
	if r.partitions == nil {
		lab.Must(t, showsLines(output, recoveryBlocks(t, "Fail over", "text")[0]))
	}
	before := len(r.ledgers)
	stopPublishers, stopConsumer = r.publish(r.us), r.consume(r.us)
	r.awaitHandled(before)
	return func() {
		stopPublishers()
		for body := range stopConsumer() {
			if early[body] > 0 {
				t.Fatalf("after the fail-over, the application repeated %q, which it had handled before its offset was carried", body)
			}
		}
	}
}

// returnHome takes the last two steps of the fail-back, and checks that the application repeats nothing at eu.
func (r *recoverySite) returnHome(stopAtUS func(), complete int) {
	t, steps := r.t, recoveryBlocks(r.t, "Fail back", "sh")
	stopAtUS()
	r.awaitCarried("home", r.us)
	wantText(t, r.run(steps[2]), "carried")
	stopPublishers, stopConsumer := r.publish(r.eu), r.consume(r.eu)
	wantText(t, r.run(steps[3]), "taken over")
	stopPublishers()
	r.awaitHandled(complete)
	for body := range stopConsumer() {
		if r.handled[body] > 1 {
			t.Fatalf("after the fail-back, the application repeated %q", body)
		}
	}
}

func (r *recoverySite) awaitFenced() {
	links := []string{"out"}
	if r.partitions != nil {
		links = []string{"out-0", "out-1"}
	}
	for _, link := range links {
		r.car.WaitLink(link, "paused by its fence", func(l bridge.LinkStatus) bool {
			return l.State == "paused" && strings.Contains(l.Reason, "us has taken over") && strings.Contains(l.Reason, "never crossed")
		})
	}
}

func (r *recoverySite) failOverAndBack() {
	r.car = sidecar.Start(r.t, r.clusters+r.links)
	stopAtUS := r.failOver()
	r.toEU.Heal()
	r.awaitFenced()
	steps := recoveryBlocks(r.t, "Fail back", "sh")
	wantText(r.t, r.run(steps[0]), "resumed")
	wantText(r.t, r.run(steps[1]), "taken over")
	r.awaitHandled(0)
	r.returnHome(stopAtUS, 0)
}

func TestRecoverySiteFailsOverAndBack(t *testing.T) { newRecoverySite(t).failOverAndBack() }

func TestRecoverySiteFailsOverAndBackWithASuperStream(t *testing.T) {
	newRecoverySite(t, "north", "south").failOverAndBack()
}

func TestRecoveryRangeOfTimeIsSentAgain(t *testing.T) {
	r, wanted := newRecoverySite(t), lab.NewLedger()
	instant := func() string {
		lab.Pause(t, 5*time.Millisecond) // a broker's times are in milliseconds
		defer lab.Pause(t, 5*time.Millisecond)
		return time.Now().UTC().Format(time.RFC3339Nano)
	}
	r.eu.Send(lab.NewLedger(), "payments", 200)
	start := instant()
	r.eu.Send(wanted, "payments", 300)
	end := instant()
	defer r.publish(r.eu)()

	_, again, _ := strings.Cut(recoveryBlocks(t, "Send a range of time again", "yaml")[0], "links:\n")
	r.car = sidecar.Start(t, r.clusters+r.links+strings.NewReplacer("2026-01-31T08:00:00Z", start, "2026-01-31T09:00:00Z", end).Replace(again))
	finished := func(l bridge.LinkStatus) bool {
		return l.Reason == "finished: the link has reached from.end" && l.Health == "ok"
	}
	if link := r.car.WaitLink("again", "finished", finished); link.ForwardedMessages != 300 || link.BacklogMessages != 0 {
		t.Errorf("the link has forwarded %d messages, with a backlog of %d, want 300 and 0", link.ForwardedMessages, link.BacklogMessages)
	}
	wantText(t, sidecar.Run(t, "status", r.car.URL()).Stdout, "finished: the link has reached from.end")
	r.us.Receive("payments-again", wanted)
	wanted.WantExactlyOnce(t)
}

// The stream is long enough for the link to leap over most of it.
func TestRecoveryOffsetsAreExactAndStopAtAnotherWritersMessage(t *testing.T) {
	t.Parallel()
	s, first, second := newStreamSites(t), lab.NewLedger(), lab.NewLedger()
	car := sidecar.Start(t, s.mirror("", "", "consumer_offsets: '^app-'"))
	s.atEU.Send(first, "audit", 3000, 1000)
	streamWaitForwarded(car, "audit", 3000)
	s.atUS.Post("audit", nil, streamamqp.NewMessage([]byte("local")))
	s.atEU.Send(second, "audit", 3000, 1000)
	streamWaitForwarded(car, "audit", 6000)

	// Each consumer has read so many messages, and should get the message with this index next.
	want := map[int]int{1: 1, 700: 700, 701: 701, 2999: 2999, 3000: 3000, 5500: 3000}
	var read int
	var stored sync.WaitGroup
	stored.Add(len(want))
	reader, err := s.atEU.NewConsumer("audit", func(at client.ConsumerContext, _ *streamamqp.Message) {
		if read++; want[read] > 0 {
			defer stored.Done()
			if err := s.atEU.StoreOffset(fmt.Sprint("app-", read), "audit", at.Consumer.GetOffset()); err != nil {
				t.Error(err)
			}
		}
	}, client.NewConsumerOptions().SetOffset(client.OffsetSpecification{}.First()))
	lab.Must(t, err)
	stored.Wait()
	lab.Must(t, reader.Close())

	all := s.atUS.Take("audit", nil, 3001)
	for read, next := range want {
		var offset int64
		lab.Until(t, "a carried offset", func() (err error) {
			offset, err = s.atUS.QueryOffset(fmt.Sprint("app-", read), "audit")
			return err
		})
		got := s.atUS.Take("audit", client.NewConsumerOptions().SetOffset(client.OffsetSpecification{}.Offset(offset+1)), 1)[0]
		if !slices.Equal(got.GetData(), all[next].GetData()) {
			t.Errorf("having read %d messages, a consumer resumes with %.30q, want %.30q", read, got.GetData(), all[next].GetData())
		}
	}
}
