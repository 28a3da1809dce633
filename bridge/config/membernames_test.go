package config_test

import (
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func TestMemberWhoseNameIsTakenRunsUnderAnother(t *testing.T) {
	link := func(name, vhost string, kind config.Kind, from, to string) config.Link {
		l := config.Link{Name: name, ID: name}
		l.From.Endpoint, l.To.Endpoint = config.Endpoint{VHost: vhost, Kind: kind, Name: from}, config.Endpoint{Kind: kind, Name: to}
		return l
	}
	partition, queue := link("a-1", "/", config.Stream, "a-1", "a-1"), link("a-1", "/", config.Queue, "q", "q")
	for what, c := range map[string]struct {
		member, inFile config.Link
		name, id       string
	}{
		"another name":    {partition, link("b", "/", config.Queue, "q", "q"), "a-1", "a-1"},
		"another source":  {partition, queue, "a-1@member", "a-1@member"},
		"another vhost":   {partition, link("a-1", "shop", config.Queue, "q", "q"), "a-1", "a-1@member"},
		"the same stream": {partition, link("a-1", "/", config.Stream, "a-1", "other"), "a-1_member", "a-1_member"},
		"the same ends":   {partition, partition, "", ""},
		"the same queue":  {queue, link("a-1", "/", config.Queue, "q", "other"), "", ""},
		"a family's name": {partition, link("a-1", "/", config.SuperStream, "b", "b"), "a-1", "a-1"},
	} {
		members, replaced := config.Members([]config.Link{c.member}, []config.Link{c.inFile})
		if got := append(members, config.Link{})[0]; got.Name != c.name || got.ID != c.id || len(members)+len(replaced) != 1 {
			t.Errorf("%s: it is named %q and %q, and %d are replaced", what, got.Name, got.ID, len(replaced))
		}
	}
}
