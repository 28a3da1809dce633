package config_test

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

const blueAndGreen = `clusters:
  blue: {uri: "amqp://u:${BLUE}@blue.example/shop", management: "http://blue.example:15672"}
  green: {uri: "amqp://u:p@green.example/new", management: "http://green.example:15672"}
  twin: {uri: "amqp://u:p@twin.example/shop", management: "http://blue.example:15672"}
  bare: {uri: "amqp://u:p@bare.example"}
`

func parseDefinitions(rest string, opts config.Options) (*config.Config, error) {
	if opts.LookupEnv == nil {
		opts.LookupEnv = func(string) (string, bool) { return "p", true }
	}
	return config.Parse("w.yaml", []byte(blueAndGreen+rest), opts)
}

func TestDefinitionsNeedNoLinkAndKeepANamedVHost(t *testing.T) {
	cfg, err := parseDefinitions(`definitions:
  - {name: a, from: {cluster: blue}, to: {cluster: green}}
  - {name: b, from: {cluster: blue, vhost: other}, to: {cluster: green}, kinds: vhosts}`, config.Options{Site: "green"})
	if err != nil {
		t.Fatal(err)
	}
	a, b := cfg.Definitions[0], cfg.Definitions[1]
	if a.From.VHost != "shop" || a.To.VHost != "new" || b.To.VHost != "other" || !a.Copies(config.Policies) || a.Copies(config.VHosts) || b.Copies(config.Queues) {
		t.Errorf("got %+v", cfg.Definitions)
	}
}

func TestMistakesInDefinitionsHavePlaceAndRemedy(t *testing.T) {
	const ends = "from: {cluster: blue}, to: {cluster: green}"
	for keys, want := range map[string]string{
		"from: {cluster: blue}":                      "6:15: definitions[0]: to is missing",
		"from: {cluster: blue}, to: {cluster: gren}": `definitions[0].to.cluster: no cluster "gren"`,
		"from: {cluster: blue}, to: {cluster: bare}": "add management: http://host:15672 to the cluster bare",
		"from: {cluster: blue}, to: {cluster: blue}": "the source's own vhost",
		"from: {cluster: blue}, to: {cluster: twin}": "the same management URL",
		ends + ", kinds: [users]":                    "write exchanges, queues, bindings, policies or vhosts",
		ends + ", queue_type: stream":                "write keep or quorum",
		ends + ", except: '*'":                       "regular expression",
		ends + "}, {name: a, " + ends:                "has the name \"a\" too",
	} {
		if _, err := parseDefinitions("definitions: [{name: a, "+keys+"}]", config.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}

func TestLinkLeavesItsDestinationToTheDefinitions(t *testing.T) {
	for to, want := range map[string]config.Declare{
		"queue: a": config.DeclareByDefinitions, "stream: a": config.DeclareByDefinitions,
		"queue: tmp": config.DeclareDefault, "queue: a, vhost: other": config.DeclareDefault, "exchange: a": config.DeclareDefault,
		"queue: a, arguments: {x-max-length: 5}": config.DeclareDefault, "queue: a, declare: true": config.DeclareMissing,
	} {
		cfg, err := parseDefinitions("definitions: [{name: a, from: {cluster: blue}, to: {cluster: green}, except: tmp}]\n"+
			"links: [{name: l, from: {cluster: blue, queue: a}, to: {cluster: green, "+to+"}}]", config.Options{})
		if err != nil || cfg.Links[0].To.Declare != want {
			t.Errorf("%s: %v, or declare is not %v", to, err, want)
		}
	}
}

func TestSidecarNeedsNoSecretThatOnlyTheDefinitionsUse(t *testing.T) {
	const file = "definitions: [{name: a, from: {cluster: blue}, to: {cluster: green}}]\nlinks: [{name: l, from: {cluster: green, queue: a}, to: {cluster: bare}}]"
	opts := config.Options{Site: "green", LookupEnv: func(string) (string, bool) { return "", false }}
	if _, err := parseDefinitions(file, opts); err != nil {
		t.Error(err)
	}
	opts.ForDefinitions = true
	if _, err := parseDefinitions(file, opts); err == nil || !strings.Contains(err.Error(), "BLUE") {
		t.Errorf("got %v, want the unset variable", err)
	}
}
