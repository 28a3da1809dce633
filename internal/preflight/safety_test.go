package preflight

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/management"
)

func TestDeliveryLimitIsJudgedAsTheBrokerAppliesIt(t *testing.T) {
	type table = management.Table
	const safe = -1
	for name, c := range map[string]struct {
		arguments, policy table
		on3, on4          int64
	}{
		"unset":                   {nil, nil, safe, 20},
		"raised":                  {table{"x-delivery-limit": int64(1 << 30)}, nil, safe, safe},
		"negative":                {nil, table{"delivery-limit": int64(-1)}, 0, safe},
		"lowered by a policy":     {table{"x-delivery-limit": int64(1 << 30)}, table{"delivery-limit": int64(5)}, 5, 5},
		"negative beside a limit": {table{"x-delivery-limit": int64(7)}, table{"delivery-limit": int64(-1)}, 0, 7},
		"dead-lettered":           {table{"x-delivery-limit": int64(5)}, table{"dead-letter-exchange": ""}, safe, safe},
	} {
		for modern, want := range map[bool]int64{false: c.on3, true: c.on4} {
			limit, risky := deliveryLimit(management.Queue{Type: "quorum", Arguments: c.arguments, EffectivePolicy: c.policy}, modern)
			if risky != (want != safe) || risky && limit != want {
				t.Errorf("%s, on 4.x %t: got %d, %t; want %d", name, modern, limit, risky, want)
			}
		}
	}
}
