package inspect

import (
	"net/url"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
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
		table, _ := entry.(amqp.Table)
		hops[i].Cluster, _ = table["cluster-name"].(string)
		hops[i].VHost, _ = table["vhost"].(string)
		hops[i].Exchange, _ = table["exchange"].(string)
		hops[i].Ours = table[writerKey] == writer
	}
	return hops
}

// federationEntry describes a hop as the plugin would: the upstream's address, reported name and vhost,
// but the downstream's exchange.
func federationEntry(from config.Endpoint, reported, exchange string) amqp.Table {
	return amqp.Table{
		"uri":          uriOf(from),
		"exchange":     exchange,
		"redelivered":  false, // x-wanbridge-resent says that
		"cluster-name": reported,
		"vhost":        from.VHost,
		writerKey:      writer,
	}
}

// uriOf is built from parts that hold no credentials.
func uriOf(e config.Endpoint) string {
	scheme, host := "amqp", e.Cluster.Name
	if addresses := e.Cluster.AMQP.Addresses; len(addresses) > 0 {
		host = addresses[0].HostPort
		if addresses[0].TLS {
			scheme = "amqps"
		}
	}
	return scheme + "://" + host + "/" + url.PathEscape(e.VHost)
}
