package queue

import "github.com/wanbridge/wanbridge/internal/transport/tcp"

// LineStats implements engine.LineReader.
func (f *feed) LineStats() tcp.Stats { return f.conn.LineStats() }
