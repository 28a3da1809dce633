//go:build versions

package test

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/lab"
)

func TestPolicyIsNamedWithStatisticsOff(t *testing.T) {
	t.Parallel()
	const off = "management.disable_stats = true\nmanagement_agent.disable_metrics_collector = true\n"
	eachKindOfPolicyIsNamed(t, lab.Start(t, lab.Spec{Name: "bare", Config: off})[0])
}
