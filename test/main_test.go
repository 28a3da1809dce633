// Package test drives the real binary, with YAML, between real brokers.
package test

import (
	"flag"
	"os"
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
)

var (
	// Every test may use these two, in vhosts of its own.
	euNode, usNode *lab.Node

	// spares lends nodes to the tests that kill them, raise alarms or change their settings.
	spares *lab.Pool
)

func TestMain(m *testing.M) {
	os.Exit(lab.Run("test", func(t lab.T) {
		// These tests mostly wait, so more of them run at once than there are cores.
		lab.Must(t, flag.Set("test.parallel", "8"))
		flag.Parse()
		euNode, usNode = lab.Sites(t)
		spares = lab.NewPool(t, 4)
		if m.Run() != 0 {
			t.Errorf("failed")
		}
	}))
}
