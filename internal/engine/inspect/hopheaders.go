package inspect

import (
	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/loopguard"
)

// FreshTrail removes a message's hops, so that its next hop is its first. Its user id header stays only if
// the trail was written for this very message, which its checksum shows.
func FreshTrail(p *message.Publishing, checksum loopguard.Checksum) {
	arrived := loopguard.Message{Trail: trailOf(p.Headers[loopguard.Header]), Checksum: checksum}
	if !arrived.Carried() {
		delete(p.Headers, engine.UserIDHeader)
	}
	delete(p.Headers, loopguard.Header)
	delete(p.Headers, receivedFrom)
	if p.Headers != nil && (p.UserId != "" || p.Headers[engine.UserIDHeader] != nil) {
		p.Headers[loopguard.Header] = loopguard.NoHops
	}
}

// trailOf returns the hop header as text. Streams turn a long string into bytes.
func trailOf(header any) string {
	switch header := header.(type) {
	case nil:
		return ""
	case string:
		return header
	case []byte:
		return string(header)
	}
	return "not a string" // which the guard counts as an unreadable hop
}

const (
	receivedFrom = "x-received-from" // the Federation plugin's list of hops, newest first
	writerKey    = "written-by"      // marks our entries in it; the plugin ignores keys that it does not know
	writer       = "wanbridge"
)

func federationHops(entries []any) []loopguard.FederationHop {
	hops := make([]loopguard.FederationHop, len(entries))
	for i, entry := range entries {
		table, _ := entry.(message.Table)
		hops[i].Cluster, _ = table["cluster-name"].(string)
		hops[i].VHost, _ = table["vhost"].(string)
		hops[i].Exchange, _ = table["exchange"].(string)
		hops[i].Ours = table[writerKey] == writer
	}
	return hops
}

// newFederationEntry describes a hop as the plugin would: the upstream's address, reported name and vhost,
// but the downstream's exchange.
func newFederationEntry(uri string, from loopguard.Place, exchange string) message.Table {
	return message.Table{
		"uri":          uri,
		"exchange":     exchange,
		"redelivered":  false, // x-wanbridge-resent says that
		"cluster-name": from.Cluster.Reported,
		"vhost":        from.VHost,
		writerKey:      writer,
	}
}
