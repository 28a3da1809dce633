package plan

import (
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/engine"
)

func TestOnlyAQueueKeepsNoCopyAndOnlyABufferHasLimits(t *testing.T) {
	for kind, want := range map[config.Kind]struct {
		noCopy bool
		limit  engine.SourceLimit
	}{
		config.Queue:    {noCopy: true},
		config.Exchange: {limit: engine.SourceLimit{Messages: 10, Bytes: 2000}},
		config.Stream:   {},
	} {
		link := config.NewLink("l", config.Source{Endpoint: config.Endpoint{Kind: kind}}, config.Destination{})
		link.Buffer.MaxLength, link.Buffer.MaxBytes = 10, 1000
		link.From.Arguments = config.Table{"x-max-length-bytes": int64(2000)}
		if p := For(link); p.sourceKeepsNoCopy() != want.noCopy || p.sourceLimit() != want.limit {
			t.Errorf("from a %s: keeps no copy is %v and the limit %+v, want %+v", kind, p.sourceKeepsNoCopy(), p.sourceLimit(), want)
		}
	}
}
