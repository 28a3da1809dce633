package probe

import (
	"testing"

	"github.com/wanbridge/wanbridge/internal/wire/management"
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
		"dead-lettered":           {table{"x-delivery-limit": int64(5)}, table{"dead-letter-exchange": ""}, 5, 5},
	} {
		for from4, want := range map[bool]int64{false: c.on3, true: c.on4} {
			info := queueInfo(management.Queue{Type: "quorum", Arguments: c.arguments, EffectivePolicy: c.policy}, WithPolicies, from4)
			if limit := int64(info.MaxDeliveries() - 1); limit != want {
				t.Errorf("%s, on 4.x %t: got %d, want %d", name, from4, limit, want)
			}
		}
	}
}
