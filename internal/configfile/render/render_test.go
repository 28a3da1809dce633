package render_test

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/configfile/render"
)

const secret = "canary: ${x}"

type failer interface {
	Fatalf(format string, args ...any)
}

func load(t failer, file string) []config.Link {
	cfg, err := config.Parse("w.yaml", []byte(file), config.Options{
		WithoutSecrets: true, LookupEnv: func(string) (string, bool) { return secret, true },
	})
	if err != nil {
		t.Fatalf("%v\n%s", err, file)
	}
	return cfg.Links
}

// wantRoundTrip renders the links, loads them again beside their clusters, and returns the text.
func wantRoundTrip(t failer, clusters string, links []config.Link) string {
	var text strings.Builder
	if err := render.Links(&text, render.Conceal(links, map[string]string{"P": secret, "SHORT": "can"})); err != nil {
		t.Fatalf("%v", err)
	}
	for i, l := range load(t, clusters+text.String()) {
		if !reflect.DeepEqual(l, links[i]) {
			t.Fatalf("loaded %+v\nwant %+v\nfrom %s", l, links[i], &text)
		}
	}
	return text.String()
}

func TestEveryKeySurvivesARoundTripAndSecretsStayOut(t *testing.T) {
	file, err := os.ReadFile("../../../bridge/config/testdata/every-key.yaml")
	if err != nil {
		t.Fatal(err)
	}
	clusters, _, _ := strings.Cut(string(file), "defaults:")
	if text := wantRoundTrip(t, clusters, load(t, string(file))); strings.Contains(text, "ary") {
		t.Errorf("a variable's value is shown:\n%s", text)
	}
}

func TestAnyTextStaysText(t *testing.T) {
	const clusters = "clusters: {eu: {uri: 'amqp://eu'}, us: {uri: 'amqp://us'}}\n"
	link := load(t, clusters+"links: [{name: l, from: {cluster: eu, queue: a}, to: {cluster: us}}]")[0]
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`([-:?#&*!|>'"%@,\[\]{}$ \t\r\n\\~=<.0x1é\x00\x{85}\x{2028}😀]|\$\{|null|true){1,8}`).Draw(t, "text")
		l := link
		l.From.Name, l.To.VHost, l.LaneHeader, l.SetHeaders = text, text, text, config.Table{text: text}
		wantRoundTrip(t, clusters, []config.Link{l})
	})
}

func TestMermaidEscapesNames(t *testing.T) {
	got := render.Mermaid(load(t, `
clusters: {"<b>": {uri: 'amqp://eu'}, us: {uri: 'amqp://us'}}
links: [{name: l, from: {cluster: "<b>", queue: "a\"]\n%%"}, to: {cluster: us, vhost: v, stream: s}}]`))
	const want = `flowchart LR
  subgraph c0["#60;b#62;"]
    n0["queue a#34;#93;#10;#37;#37;"]
  end
  subgraph c1["us"]
    n1[("stream s in v")]
  end
  n0 -->|"l"| n1
`
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
