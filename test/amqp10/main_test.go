//go:build amqp10

// Package amqp10 tests AMQP 1.0 against what others have written: RabbitMQ's own conversion, Qpid Proton
// and ActiveMQ.
package amqp10

import (
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
)

var (
	firstSeed = flag.Int("seed", 1, "chooses the random messages")
	cases     = flag.Int("cases", 300, "how many random messages each test tries")

	euNode, usNode *lab.Node
)

func TestMain(m *testing.M) {
	os.Exit(lab.Run("amqp10", func(t lab.T) {
		lab.Must(t, flag.Set("test.parallel", "8")) // the tests mostly wait
		flag.Parse()
		euNode, usNode = lab.Sites(t)
		if m.Run() != 0 {
			t.Errorf("failed")
		}
	}))
}

// wantValues compares what Proton reads in two messages, apart from the places given.
func wantValues(t *testing.T, n int, got, want map[string]string, except ...string) {
	t.Helper()
	places := maps.Clone(got)
	maps.Copy(places, want)
	for _, place := range slices.Sorted(maps.Keys(places)) {
		if got[place] != want[place] && !slices.Contains(except, place) {
			t.Errorf("message %d, %.60s:\n got %.300s\nwant %.300s", n, place, got[place], want[place])
		}
	}
}
