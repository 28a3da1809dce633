package config

import (
	"errors"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

var socksProtocol = protocol{scheme: "socks5", port: "1080"}

// ParseProxy returns the proxy that a file would describe with this URL alone.
func ParseProxy(proxyURL string) (Proxy, error) {
	p := httpProtocol
	switch scheme, rest, _ := strings.Cut(strings.TrimSpace(proxyURL), "://"); strings.ToLower(scheme) {
	case "http", "https":
	case "socks5", "socks5h": // the proxy resolves names under either
		p, proxyURL = socksProtocol, "socks5://"+rest
	default:
		return Proxy{}, errors.New("not a proxy; write http://host:port, https://host:port, socks5://host:port or environment")
	}
	u, err := p.parse(proxyURL)
	if err == nil && u.address.Path+u.vhost != "" {
		err = errors.New("a proxy's URL takes no path; remove it")
	}
	return Proxy{Address: u.address, SOCKS: p == socksProtocol, Login: u.login}, err
}

func (ld *loader) proxyForm(proxy *Proxy) form.Form {
	var login Login
	var tls TLS
	url := form.Scalar(func(v *yamldoc.Value) {
		var err error
		if v.Text == "environment" {
			proxy.Environment = true
		} else if *proxy, err = ParseProxy(uriText(v.Parts())); err != nil {
			v.Errorf("%v", err)
		}
	})
	fields := form.Fields{form.Key("url", url, "An http://, https:// or socks5:// URL.").Required()}
	fields = append(fields, ld.passwordFields(&login)...)
	fields = append(fields, form.Key("tls", ld.tlsForm(&tls), "For an https:// proxy itself. Default: the system's authorities."))
	return form.Either(form.IsMapping, form.Mapping(fields, nil), url).Then(func(v *yamldoc.Value) {
		if proxy.Environment && (login != Login{} || tls != TLS{}) {
			v.Errorf("environment takes its login from HTTPS_PROXY; remove the other keys, or write the proxy's URL")
		}
		proxy.Login, proxy.TLS = mergeLogin(login, []uri{{at: v, login: proxy.Login}}), tls
		refuseUnusedTLS(v.Get("tls"), proxy.Address.TLS, "https:// in the url")
		if proxy.Login != (Login{}) && !v.Failed() {
			checkService(v, Service{Login: proxy.Login, TLS: tls})
		}
	})
}
