package stream

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/wanbridge/wanbridge/bridge/config"
	streamwire "github.com/wanbridge/wanbridge/internal/wire/stream"
)

// The names and values on this page are stored in brokers. Every later release must read them.

const (
	namePrefix = "wanbridge.v1."
	// maxName is the longest name that a broker stores an offset or a producer under.
	maxName = 255
)

// mark tells one incarnation of a stream from the next. A link draws it at random and stores it in the
// stream, so it goes when the stream is deleted.
type mark uint64

func newMark() mark { return mark(rand.Uint64N(1<<48-1) + 1) }

func (m mark) String() string { return fmt.Sprintf("m-%012x", uint64(m)) }

func parseMark(text string) (mark, bool) {
	digits, ok := strings.CutPrefix(text, "m-")
	n, err := strconv.ParseUint(digits, 16, 64)
	return mark(n), ok && err == nil
}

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
	return binary.BigEndian.Uint64(sum[:])&unbounded | 1
}

// markName is where the source stream keeps the mark that a link drew for it.
func markName(link string) string { return storedName(link, "mark") }

// originName is where the destination stream keeps the mark of the source that it copies. Links from
// different sources may share a name and a destination.
func originName(link string, from config.Source) string {
	return storedName(link, "origin", fmt.Sprintf("%q/%q/%q", from.Cluster.Name, from.VHost, from.Name))
}

// standingName is where a stream lists a mark as its own, for those who do not know which link drew it.
func standingName(m mark) string { return storedName("@mark", m.String()) }

// The standings of a mark.
const (
	inherited = iota + 1 // drawn by a release that did not record it in the hops of messages
	recorded             // every message that was copied under it says so
	disowned             // the stream was restored from a backup since
)

// identity is what a position is stored under: the name that the link had when it first read this
// incarnation of its source, and the mark that it drew. A rename does not change it. The mark is in
// every name, so that a late write means nothing to a stream that was created again meanwhile.
type identity struct {
	name string
	mark mark
}

// producer is what the destination deduplicates under.
func (i identity) producer() string { return storedName(i.name, i.mark.String()) }

func (i identity) entry(entry string) string { return storedName(i.name, i.mark.String(), entry) }

// The entries of an identity in the source.
const (
	entryStart     = "start."    // followed by from.start: that place as an offset
	entryScan      = "scan"      // every offset below it is delivered, dropped or parked
	entryConfirmed = "confirmed" // the highest id that a destination stream has confirmed
	entryReach     = "reach"     // no offset from it on has been sent to a queue or an exchange
	entryTarget    = "target"    // the destination that the scan is true of: its entryCopy, or a digest of its name
	entryStarted   = "started"   // a digest of from.start, as it was when the link last reached its target
	entrySent      = "sent."     // followed by a digest of a queue or an exchange that the link has reached
	entryRules     = "rules"     // a digest of what decided which messages from the scan on were left out; 0 if it varied
	entryOwner     = "owner"     // the link's name now, if it was ever renamed
	entryRoot      = "root"      // under a later name: the name in the identity
	entryTook      = "took."     // under a later name, and followed by a former one: that rename is done
)

// entryCopy is in a destination stream: a random number that tells it from the link's other destinations.
const entryCopy = "copy"

// identityIn returns the identity that a stored name belongs to. A link's name has no dot.
func identityIn(t streamwire.Tracked) (identity, bool) {
	rest, ours := strings.CutPrefix(t.Name, namePrefix)
	if !ours || strings.HasPrefix(rest, "@") {
		return identity{}, false
	}
	name, rest, _ := strings.Cut(rest, ".")
	second, _, _ := strings.Cut(rest, ".")
	m, ok := parseMark(second)
	return identity{name, m}, ok
}
