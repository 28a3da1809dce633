package stream

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// The names and values in this file are stored in brokers. Every later release must read them.

const (
	namePrefix = "wanbridge.v1."
	// maxName is the longest name that a broker stores an offset or a producer under.
	maxName = 255
)

// storedName joins the parts of a name, and shortens one that a broker would ignore.
func storedName(parts ...string) string {
	name := namePrefix + strings.Join(parts, ".")
	if len(name) > maxName {
		return fmt.Sprintf("%s%x", namePrefix, sha256.Sum256([]byte(name)))
	}
	return name
}

// digest stands for some text as a number that can be stored. It is never 0.
func digest(parts ...string) uint64 {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return binary.BigEndian.Uint64(sum[:])&maxStored | 1
}

// streamID tells a stream from an earlier or later one of its name. A link picks it at random and stores it in
// the stream, so it goes when the stream is deleted. Stored names, messages and the manual call it a mark.
type streamID uint64

func newStreamID() streamID { return streamID(rand.Uint64N(1<<48-1) + 1) }

func (id streamID) String() string { return fmt.Sprintf("m-%012x", uint64(id)) }

// streamIDName is where a source stream keeps the id that a link gave it.
func streamIDName(link string) string { return storedName(link, "mark") }

// idStatusName is where a stream lists an id as its own, for a reader that does not know which link gave it.
func idStatusName(id streamID) string { return storedName("@mark", id.String()) }

// The statuses of an id in a stream.
const (
	idUnknown = iota // it was not given to this stream; never stored
	idLegacy         // it was given by the first release, which did not record it in the hops of messages
	idInHops         // every message that was copied under it has it in its hop
	idRevoked        // the stream has since been restored from a backup
)

// originName is where a destination stream keeps the id of the source that it copies. Links from
// different sources may share a name and a destination.
func originName(link string, from config.Source) string {
	return storedName(link, "origin", fmt.Sprintf("%q/%q/%q", from.Cluster.Name, from.VHost, from.Name))
}

// fenceName is where a destination stream keeps the time of its promotion, in Unix milliseconds, or 0 once the fence is
// lifted. It names neither the link nor the source stream, so that it outlasts a rename, and needs no list of the source's partitions.
func fenceName(from config.Source) string {
	return storedName("@fence", fmt.Sprintf("%q/%q", from.Cluster.Name, from.VHost))
}

// sentName is where a source stream notes that some link has sent it to a queue or an exchange, given as a digest.
func sentName(place string) string { return storedName("@sent", place) }

// wordName is where a stream keeps one word of the text that has a digest.
func wordName(text uint64, index int) string {
	return storedName("@text", strconv.FormatUint(text, 16), strconv.Itoa(index))
}

// positionKey is what a position is stored under: the name that the link had when it first read this very
// stream, and the id that it gave the stream. A rename does not change it. The id is in the name of
// every entry, so that a late write means nothing to a stream that was created again meanwhile.
type positionKey struct {
	name string
	id   streamID
}

// producer is what the destination deduplicates under.
func (k positionKey) producer() string { return storedName(k.name, k.id.String()) }

func (k positionKey) entry(entry string) string { return storedName(k.name, k.id.String(), entry) }

// parseKey returns the key that a producer's name or an entry's belongs to. A link's name has no dot.
func parseKey(stored string) (positionKey, bool) {
	rest, ours := strings.CutPrefix(stored, namePrefix)
	if !ours || strings.HasPrefix(rest, "@") {
		return positionKey{}, false
	}
	name, rest, _ := strings.Cut(rest, ".")
	second, _, _ := strings.Cut(rest, ".")
	digits, ok := strings.CutPrefix(second, "m-")
	id, err := strconv.ParseUint(digits, 16, 64)
	return positionKey{name, streamID(id)}, ok && err == nil
}

// The entries under a key in the source.
const (
	entryStart     = "start."    // followed by from.start: that place as an offset
	entryEnd       = "end."      // followed by the time in from.end: that place as an offset, once the link has reached it
	entryScan      = "scan"      // every offset below it is delivered, dropped or parked
	entryConfirmed = "confirmed" // the highest id that a destination stream has confirmed
	entrySentBelow = "reach"     // no offset from it on has been sent to a queue or an exchange
	entryTarget    = "target"    // the destination that the scan belongs to: its entryCopy, or a digest of its name
	entryStarted   = "started"   // a digest of from.start, as it was when the link last reached its target
	entrySent      = "sent."     // followed by a digest of a queue or an exchange that the link has reached
	entryRules     = "rules"     // the rulesDigest under which messages from the scan on were left out; 0 if it varied
	entryOwner     = "owner"     // the link's name now, if it was ever renamed
	entryRoot      = "root"      // under a later name: the name in the key
	entryTook      = "took."     // under a later name, and followed by a former one: that rename is done
)

// The entries under a key in a destination stream. Those that end in a dot are followed by a consumer's name, and hold an offset plus one.
const (
	entryCopy     = "copy"      // a random number that tells the stream from the link's other destinations
	entryClean    = "clean"     // every message below this offset is the link's
	entryCarrying = "carrying." // what the link is about to store for the consumer
	entryCarried  = "carried."  // what the link last stored for the consumer, or has taken over
	entryRead     = "read."     // the consumer's offset at the source, when that was last carried in full
)
