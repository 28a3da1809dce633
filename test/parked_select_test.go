package test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
	"github.com/wanbridge/wanbridge/internal/lab/wan"
)

const (
	// shallowLink parks all, and lets a command hold only 500 messages, so that deepQueue is several times that.
	shallowLink = parkingLink + `, max_prefetch: 500, filter: 'properties.type != "odd"', on_filtered: park`
	deepQueue   = 1300
)

// parkNumbered parks the messages from one number up to another, each with its number as its id and in a header.
func (d *desk) parkNumbered(from, to int) (numbers []int) {
	var messages []amqp.Publishing
	for n := from; n < to; n++ {
		messages = append(messages, amqp.Publishing{MessageId: strconv.Itoa(n), Headers: amqp.Table{"n": int32(n)}, Body: make([]byte, 200)})
		numbers = append(numbers, n)
	}
	d.eu.Post("orders", "k", messages...)
	return numbers
}

func listedNumbers(t *testing.T, result sidecar.Result) (numbers []int) {
	t.Helper()
	wantSuccess(t, result)
	for line := range strings.Lines(result.Stdout) {
		var record struct{ Headers struct{ N int } }
		lab.Must(t, json.Unmarshal([]byte(line), &record))
		numbers = append(numbers, record.Headers.N)
	}
	return numbers
}

func wantNumbers(t *testing.T, got, want []int) {
	t.Helper()
	if !slices.Equal(got, want) {
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		t.Fatalf("got %d messages, want %d; from position %d they are %v, want %v", len(got), len(want), i, got[i:min(i+5, len(got))], want[i:min(i+5, len(want))])
	}
}

func TestSelectionReachesAnyParkedMessageAndLeavesTheRestInOrder(t *testing.T) {
	t.Parallel()
	for name, count := range map[string]int{"within a prefetch": 300, "beyond it": deepQueue} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDesk(t)
			d.euAccess = fmt.Sprintf("uri: %q", d.eu.URI()) // so that the commands cannot see the policy
			d.eu.Put("policies", "limit", lab.Object{"pattern": `\.parked$`, "apply-to": "queues", "definition": lab.Object{"delivery-limit": 2}})
			s := d.startParking(shallowLink)
			want, last := d.parkNumbered(0, count), count-1
			d.eu.WaitDepth(parkedOfA, count)
			d.eu.Post("orders", "k", amqp.Publishing{Type: "odd"})
			d.eu.WaitDepth(parkedOfA, count+1)
			d.us.Bind("in", "orders", "k")

			wantNumbers(t, listedNumbers(t, s.Run("parked", "list", "a", "--json", "--where", fmt.Sprintf(`properties.message_id == "%d"`, last))), []int{last})
			wantSuccess(t, s.Run("parked", "list", "a", "--where", "headers.n >= 0", "--limit", "1"), "the first 1 that match")
			wantSuccess(t, s.Run("parked", "list", "a", "--where", "headers.n < 0"), "fails for 1 message", "of which 0 match")
			wantFailure(t, s.Run("parked", "purge", "a", "--reason", "filtered"), "about 1 message", "--yes")
			wantSuccess(t, s.Run("parked", "purge", "a", "--reason", "filtered", "--yes"), "purged 1 message ")
			wantSuccess(t, s.Run("parked", "replay", "a", "--reason", "unroutable", "--where", "headers.n % 100 == 99"), fmt.Sprintf("replayed %d messages", count/100))
			for i, m := range d.us.Take("in", count/100) {
				if m.MessageId != strconv.Itoa(100*i+99) || strings.Contains(fmt.Sprint(m.Headers), "parked") {
					t.Errorf("replayed message %d is %+v", i, m)
				}
			}
			want = slices.DeleteFunc(want, func(n int) bool { return n%100 == 99 })
			wantNumbers(t, listedNumbers(t, s.Run("parked", "list", "a", "--all", "--json")), want)
			if l := s.WaitLink("a", "to see the depth", func(l bridge.LinkStatus) bool { return l.ParkedDepth == len(want) }); l.Gaps > 0 {
				t.Errorf("the link took the commands for a loss: %+v", l)
			}
		})
	}
}

func TestSearchThatIsCutShortOrOvertakenKeepsEveryMessageInOrder(t *testing.T) {
	t.Parallel()
	d, s := newParkingDesk(t, shallowLink)
	want := d.parkNumbered(0, deepQueue)
	d.eu.WaitDepth(parkedOfA, deepQueue)
	line := wan.New(t, wan.Shape{RTT: 10 * time.Millisecond, Bandwidth: 4 * wan.Mbit})
	d.euAccess = fmt.Sprintf("uri: %q", line.URI(d.eu))
	slow := d.write(shallowLink)
	halfWay := func() *lab.Process {
		command := sidecar.Command(t, "parked", "list", "a", "--all", "--json", "--config", slow)
		out, err := os.Create(filepath.Join(t.TempDir(), "out"))
		lab.Must(t, err)
		defer out.Close()
		command.Stdout = out
		search, err := lab.StartProcess(command)
		lab.Must(t, err)
		lab.Eventually(t, "the search to be half way", func() bool {
			shown, _ := os.ReadFile(out.Name())
			return strings.Contains(string(shown), `"position":600,`)
		})
		return search
	}
	parked := func() []int {
		return listedNumbers(t, s.Run("parked", "list", "a", "--all", "--json"))
	}

	search := halfWay()
	want = append(want, d.parkNumbered(deepQueue, deepQueue+20)...)
	s.WaitMetric(deepQueue+20, "wanbridge_parked_messages_total", "link=a")
	search.Signal(syscall.SIGINT)
	_ = search.Wait() // on a busy machine it may have finished first
	wantNumbers(t, parked(), want)

	search = halfWay()
	search.Signal(syscall.SIGKILL)
	_ = search.Wait()
	// Copies that are still on the line would arrive after the next command has counted the queue.
	lab.Eventually(t, "the broker to notice", func() bool {
		q, _ := d.eu.Inspect(parkedOfA)
		return line.Connections() == 0 && q.Consumers == 0
	})
	seen := map[int]bool{}
	wantNumbers(t, slices.DeleteFunc(parked(), func(n int) (repeat bool) { repeat, seen[n] = seen[n], true; return repeat }), want)
}

func TestSearchReachesMessagesBehindAHigherPriority(t *testing.T) {
	t.Parallel()
	d, s := newParkingDesk(t, shallowLink)
	d.eu.Post("orders", "k", slices.Repeat([]amqp.Publishing{{Priority: 9, Headers: amqp.Table{"n": int32(-1)}}}, 100)...)
	want := d.parkNumbered(0, deepQueue)
	d.eu.WaitDepth(parkedOfA, deepQueue+100)
	wantNumbers(t, listedNumbers(t, s.Run("parked", "list", "a", "--all", "--json", "--where", "headers.n >= 0")), want)
	d.eu.WaitDepth(parkedOfA, deepQueue+100)
}

func TestBadSelectionTakesNothing(t *testing.T) {
	t.Parallel()
	path := newDesk(t).write(deskQueueLink)
	wantFailure(t, sidecar.Run(t, "parked", "purge", "a", "-y", "-c", path, "--where", "body == 1"), "--where", "unknown name body")
	wantFailure(t, sidecar.Run(t, "parked", "purge", "a", "-y", "-c", path, "--where", ""), "--where is empty")
	wantFailure(t, sidecar.Run(t, "parked", "purge", "a", "-y", "-c", path, "--reason", ""), "--reason is empty")
	wantFailure(t, sidecar.Run(t, "parked", "purge", "a", "-y", "-c", path, "--reason", "refuse"), "Choose from", "refused")
}
