package dashboard

import (
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"

	"github.com/wanbridge/wanbridge/internal/loopback"
)

// checkHost refuses requests for a name that is not this machine's. A web page can point a name of its
// own at 127.0.0.1, and the browser then lets it read the answers.
//
// A listener that other machines can reach cannot guess the names that they use, so it answers to any name
// unless --allow-host is given. An IP address, which probes send, is always accepted: no page can point one elsewhere.
func checkHost(o Options, listener net.Addr, next http.Handler) http.Handler {
	if !loopback.Is(listener.String()) && len(o.AllowedHosts) == 0 {
		return next
	}
	machine, _ := os.Hostname() // without it, the other names still serve
	var allowed []string
	for _, name := range append([]string{o.Listen, machine}, o.AllowedHosts...) {
		allowed = append(allowed, loopback.Host(name))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := loopback.Host(r.Host)
		if _, notIP := netip.ParseAddr(host); notIP != nil && host != "" && !loopback.Is(r.Host) && !slices.Contains(allowed, host) {
			http.Error(w, "this sidecar does not answer to that host name; start it with --allow-host NAME", http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}
