package main

import (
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
