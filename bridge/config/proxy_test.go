package config_test

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

func TestProxyIsAURLOrAMappingOrTheEnvironment(t *testing.T) {
	login := config.Login{Username: "me", Password: config.NewSecret("p/w")}
	for keys, want := range map[string]config.Proxy{
		`"http://me:${PASSWORD}@p.example:3128"`:                  {Address: config.Address{HostPort: "p.example:3128"}, Login: login},
		`socks5h://p.example`:                                     {Address: config.Address{HostPort: "p.example:1080"}, SOCKS: true},
		`{url: "https://me@p.example/", password: "${PASSWORD}"}`: {Address: config.Address{HostPort: "p.example:443", TLS: true}, Login: login},
		`environment`: {Environment: true},
	} {
		equal(t, keys, load(t, withCluster("uri: amqp://h, proxy: "+keys), secretless("PASSWORD", "p/w")).Clusters["eu"].Proxy, want)
	}
}

func TestSiteWithAnAddressOfItsOwnDoesNotInheritTheProxy(t *testing.T) {
	for local, want := range map[string]string{"uri: amqp://localhost": "", "heartbeat: 5s": "p.example:80"} {
		file := withCluster("uri: amqp://h, proxy: http://p.example, local: {" + local + "}")
		equal(t, local, load(t, file, at("eu")).Clusters["eu"].Proxy.Address.HostPort, want)
	}
}

func TestBadProxyIsRefusedWithoutShowingItsPassword(t *testing.T) {
	for keys, want := range map[string]string{
		`uri: amqp://h, proxy: "me:canary@p.example:3128"`:                                            "not a proxy",
		`uri: amqp://h, proxy: "socks4://me:canary@p.example"`:                                        "not a proxy",
		`uri: amqp://h, proxy: "http://me:canary@p.example/proxy.pac"`:                                "takes no path",
		`uri: amqp://h, proxy: "http://me:12/canary@p.example"`:                                       "password",
		`uri: amqp://h, proxy: {url: "http://p.example", password: canary}`:                           "has no user",
		`uri: amqp://h, proxy: {url: environment, password: canary}`:                                  "HTTPS_PROXY",
		`uri: amqp://h, proxy: {url: "http://p.example", tls: {server_name: p}}`:                      "has no effect",
		`uri: "amqps://me:canary@h", proxy: "http://p.example", management: "http://localhost:15672"`: "in clear",
	} {
		_, err := config.Parse("w.yaml", []byte(withCluster(keys)), secretless())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s gives %v, want %q", keys, err, want)
		}
	}
}
