package dial

import (
	"strings"
	"testing"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// fromEnvironment only chooses a proxy. It dials nothing.
func fromEnvironment(t *testing.T, variable, address string) (config.Proxy, error) {
	t.Setenv("https_proxy", variable)
	t.Setenv("no_proxy", "inside.example")
	return proxyFor(config.Proxy{Environment: true}, address)
}

func TestMalformedProxyVariableIsAnErrorThatHidesThePassword(t *testing.T) {
	for _, variable := range []string{
		"http://user:canary%zz@proxy.example:3128", "user:canary/x@proxy.example:3128", "http://user:canary#x@proxy.example",
		"user:12/canary@proxy.example", "proxy.example:canary", "ftp://user:canary@proxy.example",
	} {
		if proxy, err := fromEnvironment(t, variable, "broker.example:5671"); err == nil || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s gave the proxy %q and the error %v", variable, proxy.Address.HostPort, err)
		}
	}
}

func TestProxyVariableServesAllButLoopbackAndTheExceptions(t *testing.T) {
	for _, c := range []struct{ variable, address, want string }{
		{"http://user:p%2Fw@proxy.example:3128/", "broker.example:5671", "proxy.example:3128"},
		{"user:password@proxy.example:3128", "broker.example:5671", "proxy.example:3128"},
		{"socks5h://proxy.example", "broker.example:5671", "proxy.example:1080"},
		{"proxy.example:3128", "inside.example:5671", ""},
		{"proxy.example:3128", "127.0.0.1:5671", ""},
		{"%zz", "inside.example:5671", ""},
	} {
		if proxy, err := fromEnvironment(t, c.variable, c.address); err != nil || proxy.Address.HostPort != c.want {
			t.Errorf("%+v: got %q, %v", c, proxy.Address.HostPort, err)
		}
	}
}
