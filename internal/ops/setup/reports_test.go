package setup

import (
	"fmt"
	"strings"
	"testing"
)

func TestReportsAreGrantedOnlyWhereTheFileOpensTheDefaultVHost(t *testing.T) {
	for _, c := range []struct{ keys, end, want, note string }{
		{"", "", "far / own /", ""},
		{"reports: false", "", "", ""},
		{"", "declare: false", "", ""},
		{"", "vhost: other", "", "No link uses the default vhost"},
		{"reports: true", "vhost: other", "far / own /", ""},
	} {
		p := mustPlan(t, fmt.Sprintf(`
clusters:
  a: {uri: "amqp://u:p@a"}
  b: {uri: "amqp://far:p@b", local: {username: own, password: p}, %s}
links: [{name: l, from: {cluster: a, queue: out}, to: {cluster: b, queue: in, %s}}]`, c.keys, c.end), Options{Site: "b"})
		var granted []string
		for _, g := range p.Permissions {
			if strings.Contains(g.Write, "@status") {
				granted = append(granted, g.User, g.VHost)
				for _, pattern := range []string{g.Configure, g.Write, g.Read} {
					wantMatches(t, pattern, []string{"wanbridge.@status", "wanbridge.@status.X"}, []string{"wanbridge.@statuses", "wanbridge.@links"})
				}
			}
		}
		if got := strings.Join(granted, " "); got != c.want || !strings.Contains(fmt.Sprint(p.Notes), c.note) {
			t.Errorf("%s, %s: granted to %q, with the notes %q", c.keys, c.end, got, p.Notes)
		}
	}
}
