package bridge

import (
	"slices"
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func parseLinks(t *testing.T, links string) []config.Link {
	t.Helper()
	const clusters = "clusters: {eu: {uri: 'amqp://eu'}, us: {uri: 'amqp://us'}, usa: {uri: 'amqp://us'}, ap: {uri: 'amqp://ap'}}\n"
	short := strings.NewReplacer(
		"X", "from: {cluster: eu, exchange: x, bindings: '#'}", "Y", "from: {cluster: eu, exchange: y, bindings: '#'}",
		"Q", "from: {cluster: eu, queue: q}", "US", "to: {cluster: us, queue: in}")
	cfg, err := config.Parse("wanbridge.yaml", []byte(clusters+"links: ["+short.Replace(links)+"]"), config.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return cfg.Links
}

func TestAReloadKnowsALinkByItsEnds(t *testing.T) {
	for name, test := range map[string]struct {
		files []string
		want  []string // each link's names, the oldest first
	}{
		"rename":              {[]string{"{name: a, X, US}", "{name: b, X, US}"}, []string{"a b"}},
		"rename, then reload": {[]string{"{name: a, X, US}", "{name: b, X, US}", "{name: b, X, US}"}, []string{"a b"}},
		"twice":               {[]string{"{name: a, X, US}", "{name: b, X, US}", "{name: c, X, US}"}, []string{"a b c"}},
		"and back":            {[]string{"{name: a, X, US}", "{name: b, X, US}", "{name: a, X, US}"}, []string{"b a"}},
		"to a list":           {[]string{"{name: a, X, US}", "{name: a, X, to: {cluster: [ap, us], queue: in}}"}, []string{"a_eu_ap", "a a_eu_us"}},
		"cluster renamed": {
			[]string{"{name: a, between: [eu, us], from: {queue: q}}", "{name: a, between: [eu, usa], from: {queue: q}}"},
			[]string{"a_eu_us a_eu_usa", "a_us_eu a_usa_eu"},
		},
		"kind and name":       {[]string{"{name: a, X, US}", "{name: b, Q, US}"}, []string{"a b"}},
		"swap":                {[]string{"{name: a, X, US}, {name: b, Y, US}", "{name: b, X, US}, {name: a, Y, US}"}, []string{"a b", "b a"}},
		"name taken":          {[]string{"{name: a, X, US}", "{name: b, X, US}, {name: a, Y, US}"}, []string{"a b", "a"}},
		"edit beside a new":   {[]string{"{name: a, X, US}", "{name: a, Y, US}, {name: b, Q, US}"}, []string{"a", "b"}},
		"another source":      {[]string{"{name: a, X, US}", "{name: b, Y, US}"}, []string{"b"}},
		"another destination": {[]string{"{name: a, X, US}", "{name: b, X, to: {cluster: ap, queue: in}}"}, []string{"b"}},
		"split in two":        {[]string{"{name: a, X, US}", "{name: b, X, US}, {name: c, X, US}"}, []string{"b", "c"}},
		"split, and told":     {[]string{"{name: a, X, US}", "{name: b, X, US}, {name: c, X, US, renamed_from: a}"}, []string{"b", "a c"}},
		"split by a filter":   {[]string{"{name: a, X, US}", "{name: b, X, US, filter: 'true'}, {name: c, X, US}"}, []string{"b", "a c"}},
		"removed, then added": {[]string{"{name: a, X, US}", "{name: z, Y, US}", "{name: b, X, US}"}, []string{"b"}},
		"a list, by the file": {[]string{"{name: b, renamed_from: a, X, to: {cluster: [us, ap]}}"}, []string{"a_eu_us b_eu_us", "a_eu_ap b_eu_ap"}},
		"into one, by a file": {[]string{"{name: a, renamed_from: a, X, to: {cluster: [us]}}"}, []string{"a a_eu_us"}},
	} {
		t.Run(name, func(t *testing.T) {
			var h renameTracker
			var got []string
			for _, file := range test.files {
				h.forgetRemoved()
				got = nil
				for _, tracked := range h.track(parseLinks(t, file)) {
					link := tracked.link
					var names []string
					for _, former := range tracked.formers {
						names = append(names, former.Name)
					}
					if len(names) > 0 && link.RenamedFrom != names[len(names)-1] {
						t.Errorf("%s is renamed from %q, want the last of %q", link.Name, link.RenamedFrom, names)
					}
					got = append(got, strings.Join(append(names, link.Name), " "))
				}
			}
			if !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestAPatternContinuesALinkThatWentBeforeItWasListed(t *testing.T) {
	var h renameTracker
	link := parseLinks(t, "{name: a, X, US}")[0]
	pattern := link
	pattern.Name, pattern.ID, pattern.From.Name, pattern.From.Pattern = "all", "all", "", "."
	h.track([]config.Link{link})
	h.track(nil)
	if got := h.track([]config.Link{pattern.For("w"), pattern.For("x")}); got[0].link.RenamedFrom != "" || got[1].link.RenamedFrom != "a" {
		t.Errorf("the members are renamed from %q and %q, want only the second from a", got[0].link.RenamedFrom, got[1].link.RenamedFrom)
	}
}
