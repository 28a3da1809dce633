package main

import (
	"fmt"
	"strings"

	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/internal/lab/streams"
)

// streamBatch is how many messages a publisher sends at once, the client's default.
const streamBatch = 100

// streamLength returns a function that counts a stream's messages, short by its last chunk.
func (t *trial) streamLength(v *lab.VHost, name string) func() int {
	client := streams.Connect(t, v)
	return func() int {
		stats, err := client.StreamStats(name)
		lab.Must(t, err)
		offset, err := stats.CommittedChunkId()
		if err != nil {
			return 0 // it has no chunk yet
		}
		return int(offset)
	}
}

// fillStream writes the stock over the stream protocol, unless an earlier trial has.
func (t *trial) fillStream(name string, s stock) {
	if t.streamLength(t.from, name)() == 0 {
		streams.Connect(t, t.from).Fill(name, s.count, streamBatch, func() []byte { return s.body(make([]byte, 0, s.size)) })
	}
}

// carrying is wanbridge with consumers to carry, whose offsets are spread over the backlog. Those that are ahead
// of the link keep up with it at the destination, which is the most work.
type carrying struct {
	wanbridge
	consumers, backlog int
}

func (c carrying) start(t *trial) {
	client, names := streams.Connect(t, t.from), make([]string, c.consumers)
	for i := range names {
		names[i] = fmt.Sprint("consumer-", i)
		lab.Must(t, client.StoreOffset(names[i], sourceName, int64((i+1)*c.backlog/c.consumers-1)))
	}
	c.settings = "consumer_offsets: [" + strings.Join(names, ", ") + "]"
	c.wanbridge.start(t)
	destination := streams.Connect(t, t.to)
	t.Cleanup(func() {
		if _, err := destination.QueryOffset(names[c.consumers-1], destinationName); err != nil {
			t.Errorf("no offset was carried: %v", err)
		}
	})
}

// consumerOffsets shows what carrying offsets costs a mirror. The span covers two of the link's rounds.
func consumerOffsets() workload {
	const carried, backlog = "wanbridge, consumer_offsets", 4_000_000
	x := transfer{stock: stock{kind: stream, size: 256, keep: true}, warmUp: 1500 * ms, span: 10_000 * ms}
	return workload{name: "offsets", title: "256 B, stream to stream, no delay, carrying 10 consumers", entries: []entry{
		x.by(ours, wanbridge{}, backlog),
		x.by(carried, carrying{consumers: 10, backlog: backlog}, backlog),
	}, targets: []target{atLeast(0.95, "rate with `consumer_offsets`, × without", over(carried, ours, rate))}}
}
