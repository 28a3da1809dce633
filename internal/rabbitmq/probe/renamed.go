package probe

import "github.com/wanbridge/wanbridge/bridge/config"

// The former names, until every caller has the new ones.

type (
	QueueTraits    = QueueInfo
	ExchangeTraits = ExchangeInfo
)

var (
	Room, Find, Listed, LookRemedy, Difference = CheckQueueLimit, FindQueue, QueueListed, PassiveDeclareRemedy, InequivalentArg
	Configure, Read, Bind, Write, WriteKey     = CheckConfigure, CheckRead, CheckBind, CheckWrite, CheckWriteKey
)

func (q QueueInfo) Unfit(from config.Source) error { return q.CheckAsSource(from) }
func (e ExchangeInfo) Unfit() error                { return e.CheckAsSource() }
