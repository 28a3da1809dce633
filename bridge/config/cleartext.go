package config

import (
	"slices"
	"strings"

	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
	"github.com/wanbridge/wanbridge/internal/loopback"
)

// checkCleartext refuses what would send a secret unencrypted although the file asks for TLS. Cleartext is
// allowed if no URI uses TLS, if the address is loopback, or if the plain address has a login of its own.
func (c *clusterEntry) checkCleartext() {
	own := c.local.withDefaults(c.public)
	used := c.public.usesClusterTLS() || c.local.tls == TLS{} && own.usesClusterTLS()
	refuseUnusedTLS(c.at.Get("tls"), used, "amqps:// in the uri")
	refuseUnusedTLS(c.at.Get("local").Get("tls"), own.usesClusterTLS(), "amqps:// in the uri")
	refuseUnusedTLS(c.at.Get("management").Get("tls"), anyTLS(c.public.management.urls) || anyTLS(own.management.urls), "https:// in the url")
	refuseUnusedTLS(c.at.Get("local").Get("management").Get("tls"), anyTLS(own.management.urls), "https:// in the url")

	c.public.refuseDowngrades(anyTLS(c.public.amqp))
	if c.at.Get("local") != nil && !c.at.Failed() {
		keepsLogin := c.local.login.authMethods() == 0 && !slices.ContainsFunc(own.amqp, uri.cleartextOnNetwork)
		own.refuseDowngrades(anyTLS(own.amqp) || keepsLogin && anyTLS(c.public.amqp))
	}
}

func refuseUnusedTLS(at *yamldoc.Value, used bool, remedy string) {
	if at != nil && !used {
		at.Errorf("has no effect, and connections are not encrypted; write %s, or remove tls", remedy)
	}
}

func (a access) usesClusterTLS() bool {
	return anyTLS(a.amqp) || anyTLS(a.stream) || a.management.tls == nil && anyTLS(a.management.urls)
}

// refuseDowngrades reports each plain address that would borrow a login which is otherwise sent under TLS.
func (a access) refuseDowngrades(amqpSecured bool) {
	refuse := func(uris []uri, borrows bool, p protocol) {
		for _, u := range uris {
			proxied := a.proxy != nil && !a.proxy.Environment && !u.address.TLS // loopback is then the proxy's
			if (borrows || anyTLS(uris)) && (u.cleartextOnNetwork() || proxied) && u.login.authMethods() == 0 {
				u.at.Errorf("would send in clear a login that is otherwise sent under TLS; write %s://, or, if that is meant, %s://user:${PASSWORD}@host",
					p.tlsScheme, p.scheme)
			}
		}
	}
	refuse(a.amqp, false, amqpProtocol)
	refuse(a.stream, amqpSecured, streamProtocol)
	refuse(a.management.urls, amqpSecured && a.management.login.authMethods() == 0, httpProtocol)
}

// cleartextOnNetwork reports whether what is sent to u can be read on a network. An unset variable may yet be loopback.
func (u uri) cleartextOnNetwork() bool {
	return !u.address.TLS && !loopback.Is(u.address.HostPort) && !strings.Contains(u.address.HostPort, "${")
}

func anyTLS(uris []uri) bool {
	return slices.ContainsFunc(uris, func(u uri) bool { return u.address.TLS })
}
