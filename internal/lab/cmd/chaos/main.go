// Command chaos sends numbered messages over several links through a seeded series of faults, prints
// each link's ledger, and fails on any broken promise.
package main

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/sidecar"
)

const (
	largestRound = 30_000          // messages; a short run has smaller rounds, so that it meets every fault
	roundTime    = 4 * time.Second // over which a round is published, if the brokers keep up
)

func main() {
	messages := flag.Int("messages", 1_000_000, "how many to send, over all links")
	seed := flag.Uint64("seed", uint64(time.Now().Unix()), "chooses the faults, their order and their timing")
	only := flag.String("only", "", "inflict only the faults whose description matches this `regexp`")
	released := flag.Bool("released", false, "run the released build in place of this checkout, to see whether a fault finds its flaw")
	flag.Parse()
	build := sidecar.Current
	if *released {
		build = sidecar.Released
	}
	os.Exit(lab.Run("chaos", func(t lab.T) {
		chosen, err := regexp.Compile(*only)
		lab.Must(t, err)
		faults := slices.DeleteFunc(slices.Concat(faults, sessionFaults), func(f fault) bool { return !chosen.MatchString(f.name) })
		if len(faults) == 0 {
			t.Fatalf("no fault matches %q", *only)
		}
		fmt.Printf("%d messages, seed %d\n", *messages, *seed)
		began := time.Now()
		w := newWorld(t, rand.New(rand.NewPCG(*seed, 0)), build)
		rounds := max(len(faults), (*messages+largestRound-1)/largestRound)
		var deck []int // every fault comes once before any comes again
		for round := range rounds {
			if len(deck) == 0 {
				deck = w.random.Perm(len(faults))
			}
			next := faults[deck[0]]
			deck = deck[1:]
			fmt.Printf("%6v  %2d/%d  %s\n", time.Since(began).Round(time.Second), round+1, rounds, next.name)
			w.prepare(next)
			w.round(*messages*(round+1)/rounds, next)
		}
		w.account()
		fmt.Printf("\n%d faults in %v on RabbitMQ %s, seed %d\n", rounds, time.Since(began).Round(time.Second), w.eu.Node.Version(t), *seed)
	}))
}

// round publishes until so many messages have been sent in all, with a fault in their midst. It ends
// when the links have caught up: order is not promised through a fault that meets the last one's redeliveries.
func (w *world) round(total int, f fault) {
	for _, l := range w.links {
		first, _ := l.ledger.Next(0) // a number that is never sent marks the start of the round
		l.rounds = append(l.rounds, first)
		l.due = total * l.percent / 100
		if count := l.due - l.ledger.Sent(); count > 0 {
			l.traffic.Count, l.traffic.Rate = count, float64(count)/roundTime.Seconds()
			defer w.eu.Flow(l.ledger, l.traffic)()
		}
	}
	w.pause(roundTime/8, roundTime/2)
	w.checkAccounts()
	f.inflict(w)
	for _, l := range w.links {
		lab.Eventually(w.t, "the publisher of "+l.name(), l.published)
		w.checkAccounts()
	}
	w.catchUp()
}

// checkAccounts scrapes the sidecars while messages move. Each look at a status checks that one too.
func (w *world) checkAccounts() {
	for _, s := range w.sidecars() {
		s.CheckAccounts()
	}
}

func (w *world) catchUp() {
	for _, l := range w.links {
		lab.Until(w.t, "link "+l.name()+" to catch up", func() error { return w.caughtUp(l) })
	}
}

// account reads the destinations. Doing so only now keeps the reader's own redeliveries, after a
// broker's crash, out of the ledgers.
func (w *world) account() {
	w.takeParked(w.link("payments"), w.unfit, "undecodable")
	w.takeParked(w.link("refunds"), w.link("refunds").ledger, "delivery_limit")
	var readers sync.WaitGroup // all at once, since each waits long for a message that is lost
	for _, l := range w.links {
		readers.Go(func() {
			if err := w.us.TryReceive(l.queue, l.ledger); err != nil {
				w.t.Errorf("read %s: %v", l.queue, err)
			}
		})
	}
	readers.Wait()
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintln(table, "\nlink\tsent\tlost\tduplicated\tunflagged\treordered\tparked\t")
	row := func(name string, ledger *lab.Ledger) {
		got := ledger.Tally()
		fmt.Fprintf(table, "%s\t%d\t%d\t%d\t%d\t%d\t%d\t\n", name, got.Sent, got.Lost, got.Duplicated, got.Unflagged, got.Reordered, got.Parked)
	}
	for _, l := range w.links {
		row(l.queue, l.ledger)
		lateIn := map[int]int{}
		for _, n := range l.ledger.Late() {
			round, _ := slices.BinarySearch(l.rounds, n)
			lateIn[round]++
		}
		if len(lateIn) > 0 {
			w.t.Logf("%s: reordered messages by round: %v", l.queue, lateIn)
		}
		l.promise(l.ledger, w.t)
	}
	if w.unfit.Sent() > 0 {
		row("undecodable", w.unfit)
		w.unfit.WantExactlyOnce(w.t)
	}
	lab.Must(w.t, table.Flush())
}

// takeParked enters in a ledger what a link has parked under any of its names, which must all be for
// one reason. What other links park counts as lost.
func (w *world) takeParked(l *link, ledger *lab.Ledger, reason string) {
	for renames := range l.renames + 1 {
		name := l.nameAfter(renames)
		queue, err := w.eu.Inspect("wanbridge." + name + ".parked")
		if err != nil {
			continue // gone with the name; the ledger shows if messages went with it
		}
		for _, m := range w.eu.TakeParked(name, ledger, queue.Messages) {
			if got := m.Headers["x-wanbridge-parked-reason"]; got != reason {
				w.t.Errorf("%s parked a message as %v, want only %s", name, got, reason)
			}
		}
	}
}
