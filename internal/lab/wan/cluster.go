package wan

import (
	"fmt"

	"github.com/wanbridge/wanbridge/internal/lab"
)

// URI returns the AMQP URI of a vhost across the line.
func (l *Line) URI(v *lab.VHost) string { return v.URIAt(l.Route(v.Node.AMQP)) }

// StreamURI returns the stream URI of a vhost across the line.
func (l *Line) StreamURI(v *lab.VHost) string { return v.StreamURIAt(l.Route(v.Node.Stream)) }

// Cluster returns the keys, on one line, of a cluster that its own sidecar reaches directly and
// all others across the line.
func (l *Line) Cluster(v *lab.VHost) string {
	return fmt.Sprintf("uri: %q, stream_uri: %q, local: {uri: %q, stream_uri: %q}", l.URI(v), l.StreamURI(v), v.URI(), v.StreamURI())
}
