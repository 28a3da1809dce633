package inspect

import (
	"github.com/wanbridge/wanbridge/internal/message"
	"github.com/wanbridge/wanbridge/loopguard"
)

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
