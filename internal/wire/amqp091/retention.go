package amqp091

import (
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// RetentionArguments are the queue arguments that give a stream a retention. A broker takes an age in
// whole seconds, so that is rounded up: nothing is discarded sooner than the file says.
func RetentionArguments(retention config.Retention) amqp.Table {
	arguments := amqp.Table{}
	if retention.MaxAge > 0 {
		arguments[amqp.StreamMaxAgeArg] = fmt.Sprintf("%ds", (retention.MaxAge+time.Second-1)/time.Second)
	}
	if retention.MaxBytes > 0 {
		arguments[amqp.StreamMaxLenBytesArg] = retention.MaxBytes
	}
	if retention.MaxSegmentBytes > 0 {
		arguments[amqp.StreamMaxSegmentSizeBytesArg] = retention.MaxSegmentBytes
	}
	return arguments
}
