package config_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func parseRecovery(rest string) (*config.Config, error) {
	return config.Parse("links.yaml", []byte("clusters: {eu: {uri: 'amqp://localhost/a'}, us: {uri: 'amqp://localhost/b'}}\n"+rest), config.Options{})
}

func TestConsumerOffsetsUnderDefaultsApplyOnlyToMirrors(t *testing.T) {
	cfg, err := parseRecovery(`defaults: {consumer_offsets: [billing, '^audit-.*']}
links:
  - {name: a, from: {cluster: eu, stream: a, end: 2026-01-31}, to: {cluster: us}}
  - {name: b, from: {cluster: eu, stream: b, end: 7}, to: {cluster: us, queue: b}}`)
	if err != nil {
		t.Fatal(err)
	}
	a, b := cfg.Links[0], cfg.Links[1]
	if !slices.Equal(a.ConsumerOffsets, []string{"billing", "^audit-.*"}) || b.ConsumerOffsets != nil {
		t.Errorf("the links carry %q and %q", a.ConsumerOffsets, b.ConsumerOffsets)
	}
	if !a.From.End.Time.Equal(time.Date(2026, 1, 31, 0, 0, 0, 0, time.UTC)) || b.From.End.Offset != 7 {
		t.Errorf("the links end at %v and %v", a.From.End, b.From.End)
	}
}

func TestMistakesInConsumerOffsetsAndEndHaveARemedy(t *testing.T) {
	for _, c := range []struct{ from, keys, want string }{
		{"stream: a", "consumer_offsets: 'billing-*'", "starts with ^"},
		{"stream: a", "consumer_offsets: '^('", "write a regular expression"},
		{"stream: a", "consumer_offsets: []", "the list is empty"},
		{"stream: a", "consumer_offsets: ['']", "give a name"},
		{"stream: a", "consumer_offsets: wanbridge.v1.a.mark", "its own state"},
		{"stream: a", "consumer_offsets: " + strings.Repeat("n", 256), "256 bytes long"},
		{"queue: a", "consumer_offsets: billing", "only a link between streams"},
		{"queue: a, end: 5", "", "applies only to a stream"},
		{"stream: a, end: 0", "", "1 or more"},
		{"stream: a, end: next", "", "write an offset, or a time"},
		{"stream: a, start: 5, end: 5", "", "give an end after start"},
		{"stream: a, start: 2026-02-01, end: 2026-01-31", "", "give an end after start"},
	} {
		_, err := parseRecovery("links: [{name: a, from: {cluster: eu, " + c.from + "}, to: {cluster: us}, " + c.keys + "}]")
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "links.yaml:2:") {
			t.Errorf("%s, %.40s: got %v, want a place and %q", c.from, c.keys, err, c.want)
		}
	}
}
