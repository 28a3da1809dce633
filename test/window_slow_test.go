//go:build slow

package test

import (
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// A broker closes a connection that is left unread for 30 s.
func TestSlowSizeJumpInALongOutageKeepsLeaseAndOrder(t *testing.T) {
	t.Parallel()
	windowSizeJump(t, lab.Quorum, 70*time.Second)
}
