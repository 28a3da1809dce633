// Command demo bridges two real brokers across an emulated WAN, and shows what the links do.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// The WAN is cut once in each cycle, early enough for a short demo to show it.
const (
	step      = 2 * time.Second
	cycle     = 20 // steps
	cutStep   = 3
	healStep  = 7
	rowFormat = "%6v  %-4v  %-26v  %-26v  %-26v  %-26v  %v\n"
)

func main() {
	duration := flag.Duration("duration", 0, "end after this long and account for every message; by default run until Ctrl-C")
	flag.Parse()
	os.Exit(lab.Run("demo", func(t lab.T) {
		fmt.Println("Starting two RabbitMQ nodes, a 100 ms WAN, and a sidecar at each site...")
		d := start(t)
		fmt.Printf("\nDashboards  %s (eu)  %s (us)\nBrokers     %s (eu)  %s (us), as %s/%s\nFile        %s\n\n",
			d.atEU.URL(), d.atUS.URL(), d.eu.Node.ManagementURL(), d.us.Node.ManagementURL(), lab.User, lab.Password, d.atEU.Config)
		if d.show(*duration) {
			d.account()
		}
	}))
}

// show prints a row at each step. It returns false if it was interrupted.
func (d *demo) show(duration time.Duration) bool {
	d.startTraffic()
	began, line := time.Now(), "up"
	ticker := time.NewTicker(step)
	defer ticker.Stop()
	for n := 0; duration == 0 || time.Since(began) < duration; n++ {
		switch n % cycle {
		case 0:
			fmt.Printf(rowFormat, "", "WAN", "orders eu>us (exchange)", "orders us>eu (exchange)", "payments (queue)", "audit (stream)", "echoes stopped")
		case cutStep:
			// A cut among unconfirmed messages repeats them, flagged. Here any repeat is to be a
			// failure, so the cut falls between messages; `make chaos` has no such manners.
			d.settle()
			d.line.Cut()
			d.startTraffic()
			line = "CUT"
		case healStep:
			d.line.Heal()
			line = "up"
		}
		select {
		case <-d.t.Context().Done():
			fmt.Println("\nCleaning up.")
			return false
		case <-ticker.C:
		}
		d.printRow(time.Since(began).Round(time.Second), line)
	}
	return true
}

func (d *demo) printRow(elapsed time.Duration, line string) {
	row, echoes := []any{elapsed, line}, int64(0)
	for _, f := range d.flows {
		link := f.sidecar.Link(f.link)
		row = append(row, fmt.Sprintf("%-7.7s %5d, lag %.1fs", link.State, link.ForwardedMessages, link.LagSeconds))
		echoes += link.DroppedMessages["cycle"] + link.DroppedMessages["hop_limit"]
	}
	fmt.Printf(rowFormat, append(row, echoes)...)
}

// account fails the demo unless every message is at each site that it should be at, once.
func (d *demo) account() {
	d.line.Heal()
	d.settle()
	fmt.Println()
	for _, inbox := range d.inboxes {
		inbox.stop()
		for name, ledger := range inbox.ledgers {
			fmt.Printf("at %s, %-15s %v\n", inbox.at.Node.Name, name+":", ledger)
			ledger.WantExactlyOnce(d.t)
		}
	}
	if !d.t.Failed() {
		fmt.Println("\nEvery message arrived once, in order.")
	}
}
