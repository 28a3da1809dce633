//go:build slow

package test

import "testing"

func TestSlowFollowSyncsTenThousandBindings(t *testing.T) { followMany(t, 10000) }
