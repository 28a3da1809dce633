package stream

import "time"

func init() { carryPeriod = 20 * time.Millisecond }
