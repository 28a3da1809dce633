package config_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func secretless(env ...string) config.Options {
	opts := at("", env...)
	opts.WithoutSecrets = true
	return opts
}

func TestOneURIDescribesEveryService(t *testing.T) {
	got := load(t, withCluster(`uri: ["amqps://bridge:p%2Fw@[::1]/shop?cacertfile=ca.pem&heartbeat=7&server_name_indication=mq", "amqp://localhost:1"],
    management: "https://m.example/rabbit/api/#/queues"`), secretless()).Clusters["eu"]
	login := config.Login{Username: "bridge", Password: config.NewSecret("p/w")}
	tls := config.TLS{CAFile: "/etc/ca.pem", ServerName: "mq"}
	service := func(addresses ...config.Address) config.Service {
		return config.Service{Addresses: addresses, TLS: tls, Login: login}
	}
	equal(t, "cluster", got, config.Cluster{
		Name: "eu", VHost: "shop", Heartbeat: 7 * time.Second,
		AMQP:       service(config.Address{HostPort: "[::1]:5671", TLS: true}, config.Address{HostPort: "localhost:1"}),
		Stream:     service(config.Address{HostPort: "[::1]:5551", TLS: true}, config.Address{HostPort: "localhost:5552"}),
		Management: service(config.Address{HostPort: "m.example:443", TLS: true, Path: "/rabbit"}),
	})
}

func TestParseClusterAgreesWithAFile(t *testing.T) {
	for _, uri := range []string{"amqp://eu.example", "amqps://u:p@eu.example:1/v?verify=verify_none&heartbeat=9"} {
		got, err := config.ParseCluster("eu", uri)
		if err != nil {
			t.Fatal(err)
		}
		equal(t, uri, got, load(t, withCluster("uri: '"+uri+"'"), at("")).Clusters["eu"])
	}
	if _, err := config.ParseCluster("eu", "amqp://u:12/canary@h"); err == nil || strings.Contains(err.Error(), "canary") {
		t.Errorf("a URI broken by its password gives %v", err)
	}
}

func TestAnyPasswordWorksFromAVariable(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		password := rapid.OneOf(rapid.String(), rapid.StringMatching(`([:/@?#%& +,;$'"\\{}\[\]1a]|://){1,12}`)).Draw(r, "password")
		cfg, err := config.Parse("w.yaml", []byte(withCluster(`uri: "amqp://${USER}:${PASSWORD}@${HOST}/${VHOST}"`)),
			at("", "USER", "me@corp", "PASSWORD", password, "HOST", "h:1", "VHOST", "/"))
		if err != nil {
			r.Fatal(err)
		}
		c := cfg.Clusters["eu"]
		if got := c.AMQP.Login; got.Username != "me@corp" || got.Password.Reveal() != password || c.AMQP.Addresses[0].HostPort != "h:1" || c.VHost != "/" {
			r.Fatalf("got %+v with the password %q", c, got.Password.Reveal())
		}
	})
}

func TestAWholeURIMayComeFromAVariable(t *testing.T) {
	c := load(t, withCluster(`uri: "${URI}"`), at("", "URI", "amqp://u:p%40@h/v\n")).Clusters["eu"]
	equal(t, "login and vhost", []string{c.AMQP.Login.Username, c.AMQP.Login.Password.Reveal(), c.VHost}, []string{"u", "p@", "v"})
}

const sites = `clusters:
  eu:
    uri: amqps://far:${EU_FAR}@eu.example/shop
    local: {uri: "amqp://near:${EU_NEAR}@localhost"}
  us:
    uri: amqp://bridge@us.example
    password_file: us-password
    local: {uri: "amqp://localhost"}
    relay: {address: "bridge.us.example:5680", listen: ":5680", allow: eu}
  ap:
    uri: ${AP_URI}
relay_tls: {ca_file: ca.pem, cert_file: site.pem, key_file: site.pem}
links:
  - {name: out, from: {cluster: eu, queue: a}, to: {cluster: us}}
  - {name: in, from: {cluster: ap, queue: b}, to: {cluster: eu}, prefetch: "${AP_PREFETCH}"}
`

func TestEachSiteSeesItsOwnWayAndNeedsOnlyItsOwnSecrets(t *testing.T) {
	view := func(site string, files []string, env ...string) *config.Config {
		dir := t.TempDir()
		for _, name := range files {
			if err := os.WriteFile(filepath.Join(dir, name), nil, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		cfg, err := config.Parse(filepath.Join(dir, "w.yaml"), []byte(sites), at(site, env...))
		if err != nil {
			t.Fatalf("at %q: %v", site, err)
		}
		return cfg
	}
	describe := func(c config.Cluster) string {
		l := c.AMQP.Login
		return fmt.Sprintf("%s:%s%s@%s/%s dials %v serves %q %v", l.Username, l.Password.Reveal(), strings.Trim(filepath.Base(l.PasswordFile), "."),
			c.AMQP.Addresses[0].HostPort, c.VHost, c.Relay.Addresses, c.Relay.Listen, c.Relay.Allow)
	}
	files := []string{"us-password", "ca.pem", "site.pem"}

	eu := view("eu", files, "EU_NEAR", "n")
	equal(t, "eu runs", ids(eu.Runs()), []string{"out"})
	equal(t, "eu at eu", describe(eu.Clusters["eu"]), `near:n@localhost:5672/shop dials [] serves "" []`)
	equal(t, "us at eu", describe(eu.Clusters["us"]), `bridge:us-password@us.example:5672// dials [bridge.us.example:5680] serves "" []`)

	us := view("us", files)
	equal(t, "us runs", ids(us.Runs()), nil)
	equal(t, "us at us", describe(us.Clusters["us"]), `bridge:us-password@localhost:5672// dials [] serves ":5680" [eu]`)

	ap := view("ap", nil, "EU_FAR", "f", "AP_URI", "amqp://ap.example", "AP_PREFETCH", "5")
	equal(t, "eu at ap", describe(ap.Clusters["eu"]), `far:f@eu.example:5671/shop dials [] serves "" []`)

	all := view("", files[:1], "EU_FAR", "f", "AP_URI", "amqp://ap.example", "AP_PREFETCH", "5")
	equal(t, "one process runs", ids(all.Runs()), []string{"out", "in"})
	equal(t, "us with no site", describe(all.Clusters["us"]), `bridge:us-password@us.example:5672// dials [] serves "" []`)
}

func TestASiteLacksOnlyWhatItWouldUse(t *testing.T) {
	var keys []string
	for _, p := range refusal(t, sites, at("eu")) {
		keys = append(keys, p.Key)
	}
	equal(t, "problems", keys, []string{
		"clusters.eu.local.uri", "clusters.us.password_file", "relay_tls.ca_file", "relay_tls.cert_file", "relay_tls.key_file",
	})
}

func TestAPasswordGivenAsAPathIsNotShown(t *testing.T) {
	wantOne(t, refusal(t, withCluster(`uri: "amqp://u@h", password_file: "${P}"`), at("eu", "P", "canary")), `cannot read "${P}"`)
}

func TestASiteWithNothingToDoSaysWhereLinksRun(t *testing.T) {
	file := withLinks(queues, exchanges+", run_at: destination")
	equal(t, "idle", refusal(t, file, at("ap")).Error(), "w.yaml:5:1: links: nothing runs at the site ap: the links run at eu (l0), at us (l1); "+
		"choose another --site, or set run_at on the links that should run here")
	equal(t, "unknown", refusal(t, file, at("asia")).Error(), `w.yaml:1:1: clusters: --site "asia" names no cluster (defined: eu, us, ap)`)
}

func TestManagementMayHaveItsOwnLoginAndTLS(t *testing.T) {
	got := load(t, withCluster(`uri: "amqps://eu.example", auth: external, tls: {cert_file: c, key_file: k},
    management: {url: ["https://a.example:15671"], username: watcher, token_file: token, tls: {ca_file: /ca}}`), secretless()).Clusters["eu"]
	equal(t, "AMQP", got.AMQP.Login, config.Login{External: true})
	equal(t, "management", got.Management, config.Service{
		Addresses: []config.Address{{HostPort: "a.example:15671", TLS: true}},
		TLS:       config.TLS{CAFile: "/ca"}, Login: config.Login{Username: "watcher", TokenFile: "/etc/token"},
	})
}

func TestAConfigCannotBeMadeToShowAPassword(t *testing.T) {
	cfg := load(t, withLinks(queues), at(""))
	var shown strings.Builder
	fmt.Fprintf(&shown, "%v %+v %#v", cfg, cfg, cfg)
	slog.New(slog.NewTextHandler(&shown, nil)).Info("", "config", cfg)
	if err := json.NewEncoder(&shown).Encode(cfg); err != nil {
		t.Fatal(err)
	}
	if strings.Contains(shown.String(), "canary") || cfg.Clusters["eu"].AMQP.Login.Password.Reveal() != "canary" {
		t.Errorf("the password is shown, or lost: %s", &shown)
	}
}
