package config

// What to write in place of the keys that people bring from the plugins, or put at the wrong level.
// Keys that differ from ours only in spelling, such as max-hops, need no entry.

const (
	useImport = "this looks like a definitions export; convert it with wanbridge import"
	useMove   = "a link runs for good; move a backlog once with wanbridge move"
	hopsKnown = "remove it: every message carries its hops in x-wanbridge-hops"
)

var fileHints = map[string]string{
	"parameters": useImport, "policies": useImport, "rabbit_version": useImport,
	"shovels": "write links", "upstreams": "write clusters",
}

var clusterHints = map[string]string{
	"url": "write uri", "uris": "write uri, which takes a list", "user": "write username",
	"host":  "write uri: amqp://host",
	"port":  "put it in the uri, as amqp://host:port",
	"vhost": "put it in the uri, as amqp://host/vhost, or in a link's from or to",
	"ssl":   "write tls, and amqps:// in the uri", "ssl_options": "write tls", "auth_mechanism": "write auth",
	"ca_file": "put it under tls", "cert_file": "put it under tls", "key_file": "put it under tls",
}

var tlsHints = map[string]string{
	"cacertfile":             "write ca_file",
	"server_name_indication": "write server_name",
	"verify":                 "remove it: certificates are verified by default",
	"enabled":                "remove it: amqps:// in the uri turns TLS on",
}

var queryHints = map[string]string{
	"password":           "decrypt the key, and protect its file instead",
	"connection_timeout": "remove it: each dial has its own time limit, and reconnect_delay spaces them",
	"sasl":               "remove it: a user logs in with PLAIN, no user with ANONYMOUS, and auth: external with EXTERNAL",
	"hostname":           "write hostname beside the uri",
	"idle_time_out":      "write heartbeat beside the uri",
	"frame_max":          "remove it: the broker's frame size is used",
	"channel_max":        "remove it: a connection opens only a few channels",
}

var bufferHints = map[string]string{
	"max_length_bytes": "write max_bytes", "x_max_length_bytes": "write max_bytes",
	"ttl": "write message_ttl", "type": "write queue_type",
	"expires": "remove it: a buffer stays until wanbridge prune deletes it",
}

var endpointHints = map[string]string{
	"uri":          "define the broker under clusters, and name it here with cluster",
	"routing_key":  `a source has bindings: ["key"]`,
	"exchange_key": "write bindings in from, or routing_key in to",
	"binding_key":  "write bindings",
	"queue_args":   "write arguments", "consumer_args": "write consumer_arguments",
	"predeclared": "write declare: false",
	"pattern":     "write queue_pattern or exchange_pattern, in from",
	"offset":      "write start, in from",
}

var settingHints = map[string]string{
	"source": "write from", "upstream": "write from", "destination": "write to", "downstream": "write to",
	"bindings": "put it in from", "routing_key": "put it in to",
	"exchange": "put it in from or to", "queue": "put it in from or to",

	"prefetch_count":     "write prefetch, or leave it out to have it sized automatically",
	"src_prefetch_count": "write prefetch, or leave it out to have it sized automatically",
	"uri":                "define the broker under clusters, and name it in from.cluster",
	"src_uri":            "define the broker under clusters, and name it in from.cluster",
	"dest_uri":           "define the broker under clusters, and name it in to.cluster",
	"src_address":        "write from.address",
	"dest_address":       "write to.address",
	"src_queue":          "write from.queue",
	"src_exchange":       "write from.exchange",
	"src_exchange_key":   "write from.bindings",
	"src_queue_args":     "write from.arguments, with declare: true",
	"src_consumer_args":  "write from.consumer_arguments",
	"src_predeclared":    "write from.declare",
	"dest_queue":         "write to.queue",
	"dest_exchange":      "write to.exchange",
	"dest_exchange_key":  "write to.routing_key",
	"dest_queue_args":    "write to.arguments",
	"dest_predeclared":   "write to.declare",
	"publish_properties": "write set_properties", "dest_publish_properties": "write set_properties",
	"delete_after": useMove, "src_delete_after": useMove,
	"add_forward_headers": hopsKnown, "dest_add_forward_headers": hopsKnown,
	"message_ttl": "write buffer.message_ttl, with a unit",
	"queue_type":  "write buffer.queue_type",
	"expires":     bufferHints["expires"],
}
