package config_test

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func parseRenamed(links string) (*config.Config, error) {
	const clusters = "clusters: {eu: {uri: 'amqp://eu', management: 'http://eu'}, us: {uri: 'amqp://us'}, ap: {uri: 'amqp://ap'}}\n"
	ends := strings.NewReplacer("ENDS", "from: {cluster: eu, queue: q}, to: {cluster: us}")
	return config.Parse("wanbridge.yaml", []byte(clusters+"links: ["+ends.Replace(links)+"]"), config.Options{})
}

func TestRenamedFromMustNameOneFormerLink(t *testing.T) {
	for links, want := range map[string]string{
		"{name: a, renamed_from: a, ENDS}":                                                                "own name",
		"{name: a, renamed_from: a, between: [eu, us], from: {queue: q}}":                                 "own name",
		"{name: b, renamed_from: a, ENDS}, {name: c, renamed_from: a, ENDS}":                              `takes over from "a" too`,
		"{name: b, renamed_from: a, ENDS}, {name: a, ENDS}":                                               "still named",
		"{name: b, renamed_from: a, from: {cluster: eu, exchange: x, declare: false}, to: {cluster: us}}": "keep the former name",
	} {
		if _, err := parseRenamed(links); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", links, err, want)
		}
	}
}

func TestEachMemberOfARenamedPatternHasItsFormerName(t *testing.T) {
	const pattern = "from: {cluster: eu, queue_pattern: q}, to: {cluster: [us]}}"
	before, errBefore := parseRenamed("{name: a, " + pattern)
	after, errAfter := parseRenamed("{name: b, renamed_from: a, " + pattern)
	if errBefore != nil || errAfter != nil {
		t.Fatal(errBefore, errAfter)
	}
	if got, want := after.Links[0].For("q1").RenamedFrom, before.Links[0].For("q1").Name; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
