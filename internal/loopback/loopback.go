// Package loopback tells the addresses that never leave this machine.
package loopback

import (
	"net/netip"
	"net/url"
	"strings"
)

// Is reports whether a host, with or without a port, can only mean this machine. It resolves no
// name, since the answer could change.
func Is(hostPort string) bool {
	host := Host(hostPort)
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip.IsLoopback()
}

// Host returns the host alone, in lower case and with no final dot.
func Host(hostPort string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
}
