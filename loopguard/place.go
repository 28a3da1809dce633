package loopguard

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"strings"
)

// Cluster identifies a RabbitMQ cluster in two ways, because either can mislead: brokers are renamed
// and cloned, and each site can have a file of its own.
type Cluster struct {
	Name      string // in the configuration file
	Reported  string // by its broker
	Ambiguous bool   // another cluster is known to report the same name
}

// Kind is the kind of a place. Its value stands in the header.
type Kind string

// The kinds of place.
const (
	Exchange Kind = "x"
	Queue    Kind = "q"
	Stream   Kind = "s"
)

// Place is an exchange, queue or stream in a vhost of a cluster.
type Place struct {
	Cluster Cluster
	VHost   string
	Kind    Kind
	Name    string
}

// token is a name as the header holds it. Names are only ever compared, so tokens are never decoded.
type token string

const (
	maxToken   = 64 // bytes; longer names are rare, and are hashed so that the header has a bound
	digestSize = 12 // bytes of SHA-256: 96 bits do not collide by chance
)

func tokenOf(name string) token {
	if escaped := url.PathEscape(name); len(escaped) <= maxToken {
		return token(escaped)
	}
	digest := sha256.Sum256([]byte(name))
	return token("#" + hex.EncodeToString(digest[:digestSize]))
}

// placeID is a place as the header holds it.
type placeID struct {
	cluster  token
	reported token // empty where it would not identify the cluster
	vhost    token
	kind     Kind
	name     token
}

func idOf(p Place) placeID {
	m := placeID{cluster: tokenOf(p.Cluster.Name), vhost: tokenOf(p.VHost), kind: p.Kind, name: tokenOf(p.Name)}
	if !p.Cluster.Ambiguous {
		m.reported = tokenOf(p.Cluster.Reported)
	}
	return m
}

func (m placeID) String() string {
	return string(m.cluster + "/" + m.reported + "/" + m.vhost + "/" + token(m.kind) + "/" + m.name)
}

func parsePlaceID(text string) (m placeID, ok bool) {
	fields := strings.Split(text, "/")
	if len(fields) != 5 {
		return placeID{}, false
	}
	m = placeID{token(fields[0]), token(fields[1]), token(fields[2]), Kind(fields[3]), token(fields[4])}
	return m, m.kind == Exchange || m.kind == Queue || m.kind == Stream
}

// sameObject compares all but the clusters. Queues and streams share one namespace in a vhost.
func (m placeID) sameObject(other placeID) bool {
	return m.name == other.name && m.vhost == other.vhost && (m.kind == Exchange) == (other.kind == Exchange)
}
