package loopguard

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// at reads "eu x orders" or "eu x orders vhost". A cluster written "name=reported" reports another name
// than rabbit@name.
func at(text string) Place {
	f := append(strings.Fields(text), "/")
	name, reported, ok := strings.Cut(f[0], "=")
	if !ok {
		reported = "rabbit@" + name
	}
	return Place{Cluster: Cluster{Name: name, Reported: reported}, Kind: Kind(f[1]), Name: f[2], VHost: f[3]}
}

func link(from, to string) Link { return Link{From: at(from), To: at(to), MaxHops: 8} }

func limit(hops int, l Link) Link {
	l.MaxHops = hops
	return l
}

func onDemand(l Link) Link {
	l.OnDemand = true
	return l
}

func cycling(l Link) Link {
	l.AllowCycles = true
	return l
}

func ambiguous(l Link) Link {
	l.From.Cluster.Ambiguous, l.To.Cluster.Ambiguous = true, true
	return l
}

func inFile(l Link, clusters ...string) Link {
	l.Clusters = clusters
	return l
}

// cross returns the verdict, and the message as it is at the destination if it is forwarded.
func cross(l Link, m Message) (Message, Verdict) {
	v := l.Judge(m, m.Key)
	m.Trail, m.Federation = v.Trail, m.Federation[:v.KeepFederation]
	if m.Checksum != (Checksum{}) && v.Action == Forward {
		m.Trail = WithChecksum(m.Trail, m.Checksum)
	}
	switch l.To.Kind {
	case Exchange:
		m.Exchange = l.To.Name
	case Queue:
		m.Exchange, m.Key = "", l.To.Name
	case Stream: // a copy from a stream keeps the original's route, if it has one
		if l.From.Kind != Stream || m.Exchange == "" {
			m.Exchange, m.Key = "", l.To.Name
		}
	}
	if l.From.Kind == Exchange {
		m = federate(l, m, true)
	}
	return m, v
}

// federate records a hop in x-received-from.
func federate(l Link, m Message, ours bool) Message {
	hop := FederationHop{Cluster: l.From.Cluster.Reported, VHost: l.From.VHost, Exchange: l.To.Name, Ours: ours}
	m.Federation = slices.Insert(slices.Clone(m.Federation), 0, hop)
	return m
}

// Steps of a story besides links.
type (
	plugin    Link                           // Federation carries the message
	republish struct{ exchange, key string } // an application or a dead-letter exchange keeps its headers
	header    string                         // something replaces the trail
	answer    string                         // an application keeps its headers, exchange and key, with this body
	unsummed  Link                           // a link that knows no checksums carries it
)

type outcome struct {
	Action
	Reason
}

var (
	arrives     = outcome{}
	dropCycle   = outcome{Drop, Cycle}
	parkCycle   = outcome{Park, Cycle}
	dropLimit   = outcome{Drop, HopLimit}
	parkLimit   = outcome{Park, HopLimit}
	parkForGood = outcome{Park, Lifetime}
	dropForGood = outcome{Drop, Lifetime}

	out, back = link("eu x X", "us x X"), link("us x X", "eu x X")
	reply     = republish{"X", "reply"}
)

func times(n int, steps ...any) []any { return slices.Repeat(steps, n) }

// Each story starts with a message published to X with the key k. Every link but the last forwards it.
var stories = map[string]struct {
	want  outcome
	steps []any
}{
	"an echo":                              {dropCycle, []any{out, back}},
	"an echo past the limit is an echo":    {dropCycle, []any{out, limit(1, back)}},
	"round a ring":                         {dropCycle, []any{out, link("us x X", "ap x X"), link("ap x X", "eu x X")}},
	"another exchange at the first site":   {arrives, []any{out, link("us x X", "eu x Y")}},
	"to the exchange bound to the source":  {dropCycle, []any{link("eu x bound", "us x X"), back}},
	"another vhost":                        {arrives, []any{out, link("us x X", "eu x X other")}},
	"two vhosts of one broker, both ways":  {dropCycle, []any{link("eu x X", "eu x X b"), link("eu x X b", "eu x X")}},
	"an echo through the user's queues":    {dropCycle, []any{link("eu q Q", "us x X"), link("us q Q", "eu x X")}},
	"a queue into its own exchange, once":  {arrives, []any{link("eu q Q", "eu x X")}},
	"a queue into its own exchange, twice": {dropCycle, times(2, link("eu q Q", "eu x X"))},

	"local and remote, echo": {dropCycle, []any{link("local=a q Q", "remote=b x X"), link("local=b q Q", "remote=a x X")}},
	"local and remote, on":   {arrives, []any{link("local=a q Q", "remote=b x X"), link("local=b q Q", "remote=c x X")}},
	"renamed broker":         {dropCycle, []any{out, link("us x X", "eu=renamed x X")}},
	"other names in the other file": {dropCycle, []any{
		out, inFile(link("us x X", "europe=rabbit@eu x X"), "us", "europe"),
	}},
	"one reported name, on": {arrives, []any{
		ambiguous(link("eu=r x X", "us=r x X")), ambiguous(link("us=r x X", "ap=r x X")),
	}},
	"one reported name, echo": {dropCycle, []any{
		ambiguous(link("eu=r x X", "us=r x X")), ambiguous(link("us=r x X", "eu=r x X")),
	}},
	"cloned spokes, before the hub has met both": {arrives, []any{
		link("eu=r x X", "hub x X"), inFile(link("hub x X", "us=r x X"), "eu", "hub", "us"),
	}},

	"an echo of Federation":              {dropCycle, []any{plugin(out), back}},
	"Federation from another vhost":      {arrives, []any{plugin(link("eu x X b", "us x X")), back}},
	"Federation's hops count":            {dropLimit, []any{plugin(out), limit(1, link("us x X", "ap x X"))}},
	"our hops count once":                {arrives, []any{out, limit(2, link("us x X", "ap x X"))}},
	"a ring with Federation renaming":    {dropCycle, []any{out, plugin(link("us x X", "ap x Y")), link("ap x Y", "eu x X")}},
	"Federation's echo through a queue":  {dropCycle, []any{plugin(out), link("us q Q", "eu x X")}},
	"Federation, then a queue elsewhere": {arrives, []any{plugin(out), limit(1, link("us q Q", "eu x Y"))}},
	"our entry without our trail":        {dropCycle, []any{out, header(""), back}},

	"to another queue at the first site": {arrives, []any{link("eu q A", "us q A"), link("us q A", "eu q B")}},
	"back into its queue":                {parkCycle, []any{link("eu q A", "us q A"), link("us q A", "eu q A")}},
	"a queue named like the exchange":    {arrives, []any{out, link("us x X", "eu q X")}},
	"a queue link's limit":               {parkLimit, []any{link("eu q A", "us q A"), limit(1, link("us q A", "ap q A"))}},
	"an exchange link's limit":           {dropLimit, []any{out, limit(1, link("us x X", "ap x X"))}},
	"queue hops leave that limit alone":  {arrives, []any{link("ap q A", "eu x X"), limit(1, out)}},
	"on demand, for ever":                {arrives, times(100, onDemand(link("eu q A", "us q A")), onDemand(link("us q A", "eu q A")))},
	"on demand uses up no limit": {arrives, append(
		times(50, onDemand(link("eu q A", "us q A")), onDemand(link("us q A", "eu q A"))), limit(1, link("eu q A", "ap q A")))},
	"on demand out and always back": {parkCycle, []any{onDemand(link("eu q A", "us q A")), link("us q A", "eu q A")}},

	"a reply with another key":          {arrives, []any{out, reply, limit(1, back)}},
	"a reply to another exchange":       {arrives, []any{out, republish{"Y", "k"}, limit(1, link("us x Y", "eu x X"))}},
	"a reply's own echo":                {dropCycle, []any{out, reply, back, out}},
	"a reply to what Federation passed": {arrives, []any{out, plugin(link("us x X", "ap x X")), republish{"Y", "r"}, limit(1, link("ap x Y", "us x Y"))}},
	"a reply that Federation carried":   {dropCycle, []any{out, reply, plugin(link("us x X", "ap x X")), link("ap x X", "us x X")}},
	"a dead letter":                     {arrives, []any{link("eu q A", "us q A"), republish{"dlx", "A"}, link("us q dead", "eu q A")}},
	"the last hop of a lifetime":        {arrives, append(times(LifetimeLimit-1, out, republish{"Y", "k"}), out)},
	"past a lifetime":                   {parkForGood, append(times(LifetimeLimit, out, republish{"Y", "k"}), out)},

	"an answer under the same key":     {arrives, []any{out, answer("new"), limit(1, back)}},
	"that answer's echo":               {dropCycle, []any{out, answer("new"), back, out}},
	"an answer into the stream":        {arrives, []any{link("eu s A", "us s A"), answer("new"), link("us s A", "eu s A")}},
	"an answer that Federation passed": {arrives, []any{out, answer("new"), plugin(link("us x X", "ap x X")), link("ap x X", "eu x X")}},
	"answers without end":              {parkForGood, append(times(LifetimeLimit/2, out, answer("a"), back, answer("b")), out)},
	"a ring with an older link":        {dropCycle, []any{out, unsummed(link("us x X", "ap x X")), answer("id set"), link("ap x X", "eu x X")}},

	"a fail-back":                      {arrives, []any{out, cycling(link("us q Q", "eu x X"))}},
	"a fail-back goes no further":      {dropCycle, []any{out, cycling(link("us q Q", "eu x X")), out}},
	"a fail-back past Federation":      {arrives, []any{plugin(out), cycling(link("us q Q", "eu x X"))}},
	"allowed cycles end at the limit":  {dropLimit, []any{cycling(out), cycling(limit(1, back))}},
	"or with their lifetime":           {parkForGood, append(times(LifetimeLimit/2, cycling(limit(99, out)), cycling(limit(99, back))), cycling(limit(99, out)))},
	"and never lead back into a queue": {parkCycle, []any{link("eu q A", "us q A"), cycling(link("us q A", "eu q A"))}},
	"a fresh trail uses up no limit":   {arrives, []any{header(NoHops), limit(1, out)}},

	"an echo between streams":           {dropCycle, []any{link("eu s A", "us s B"), link("us s B", "eu s A")}},
	"the same with no exchange":         {dropCycle, []any{republish{"", "A"}, link("eu s A", "us s B"), link("us s B", "eu s A")}},
	"the same by a partition's name":    {dropCycle, []any{republish{"", "A-0"}, link("eu s A", "us s B"), republish{"", "B-0"}, link("us s B", "eu s A")}},
	"a stream's limit":                  {dropLimit, []any{link("eu s A", "us s A"), limit(1, link("us s A", "ap s A"))}},
	"a stream past a lifetime":          {dropForGood, append(times(LifetimeLimit, out, republish{"Y", "k"}), link("us s A", "ap s A"))},
	"from a stream back into its queue": {dropCycle, []any{link("eu q A", "us s A"), link("us s A", "eu q A")}},
	"from a queue back into its stream": {dropCycle, []any{link("eu s A", "us q A"), link("us q A", "eu q A")}},
	"a stream's copy has passed no exchange here": {arrives, []any{
		link("eu s A", "us s A"), link("us s A", "ap q A"), link("ap q A", "us x X"),
	}},
	"a reply into the stream": {arrives, []any{link("eu s A", "us s A"), reply, link("us s A", "eu s A")}},

	"garbage is a hop":         {dropLimit, []any{header("\xff;;,"), limit(1, out)}},
	"garbage is only one hop":  {arrives, []any{header("\xff;;,"), limit(2, out)}},
	"garbage stays a hop":      {dropLimit, []any{header("junk"), out, limit(2, link("us x X", "ap x X"))}},
	"each bad entry is a hop":  {dropLimit, []any{header("1;2;X/k;bad;worse"), limit(2, out)}},
	"a good entry among bad":   {dropCycle, []any{header("1;2;X/k;us//%2F/x/X,eu//%2F/x/X;bad"), out}},
	"an unknown version":       {dropLimit, []any{header("2;1;X/k;us//%2F/x/X,eu//%2F/x/X"), limit(1, out)}},
	"a flood of entries parks": {parkLimit, []any{header("1;1;X/k" + strings.Repeat(";", 9999)), limit(32, link("eu q A", "us q A"))}},
}

func TestStories(t *testing.T) {
	for name, story := range stories {
		t.Run(name, func(t *testing.T) {
			m, v := Message{Exchange: "X", Key: "k", Checksum: ChecksumOf(nil, nil)}, Verdict{}
			for i, step := range story.steps {
				if v.Action != Forward {
					t.Fatalf("stopped before step %d: %+v", i, v)
				}
				switch step := step.(type) {
				case Link:
					m, v = cross(step, m)
				case plugin:
					m = federate(Link(step), m, false)
					m.Exchange = step.To.Name
				case republish:
					m.Exchange, m.Key = step.exchange, step.key
				case answer:
					m.Checksum = ChecksumOf([]byte(step), nil)
				case unsummed:
					checksum := m.Checksum
					m.Checksum = Checksum{}
					m, v = cross(Link(step), m)
					m.Checksum = checksum
				case header:
					m.Trail = string(step)
				}
			}
			if got := (outcome{v.Action, v.Reason}); got != story.want {
				t.Errorf("got %+v, want %+v", got, story.want)
			}
		})
	}
}

// These values are in brokers' queues and streams. A release that fails this test strands them.
func TestTheStoredFormatNeverChanges(t *testing.T) {
	m := Message{Exchange: "orders", Key: "a/b;c"}
	first := "eu/rabbit@eu/%2F/q/Q,us/rabbit@us/shop/x/X,orders"
	second := "us/rabbit@us/shop/x/X,z%C3%BCrich//%2F/q/#635361c48bb9eab14198e76e"
	zurich := link("us x X shop", "zürich q "+strings.Repeat("a", 65))
	zurich.To.Cluster.Ambiguous = true
	for _, step := range []struct {
		link Link
		want string
	}{
		{link("eu q Q", "us x X shop"), "1;1;X/a%2Fb%3Bc;" + first},
		{zurich, "1;2;/#635361c48bb9eab14198e76e;" + first + ";" + second},
		{onDemand(link("a q A", "b s B")), "1;2;/#635361c48bb9eab14198e76e;" + first + ";" + second + ";a/rabbit@a/%2F/q/A,b/rabbit@b/%2F/s/B,,d"},
	} {
		if m, _ = cross(step.link, m); m.Trail != step.want {
			t.Fatalf("got  %s\nwant %s", m.Trail, step.want)
		}
	}
}

func TestTheStoredChecksumNeverChanges(t *testing.T) {
	const hop = "1;1;X/k;eu//%2F/x/X,us//%2F/x/X"
	checksum := ChecksumOf([]byte("12345"), []byte("6789")) // whose CRC-32C is the standard's check value, e3069283
	for trail, want := range map[string]string{hop: hop + ",,,&%7W0", hop + ",via": hop + ",via,,&%7W0", hop + ",,d": hop + ",,d,&%7W0"} {
		got := WithChecksum(trail, checksum)
		if rest, cut := CutChecksum(got); got != want || rest != trail || cut != checksum {
			t.Errorf("got %s, which is cut into %s and %s; want %s", got, rest, cut, want)
		}
	}
	if rest, cut := CutChecksum(hop + ",audit"); cut != (Checksum{}) {
		t.Errorf("an exchange's name was cut off as a checksum, leaving %s", rest)
	}
}

func TestFieldsOfALaterReleaseAreReadPastAndKept(t *testing.T) {
	const later = "eu/rabbit@eu/%2F/x/X,us/rabbit@us/%2F/x/X,,z,more,fields"
	m := Message{Exchange: "X", Key: "k", Trail: "1;1;X/k;" + later}
	if v := back.Judge(m, "k"); v.Reason != Cycle {
		t.Errorf("the echo got %+v", v)
	}
	if v := link("us x X", "ap x X").Judge(m, "k"); !strings.Contains(v.Trail, later+";") {
		t.Errorf("the trail became %s", v.Trail)
	}
}

func ExampleLink_Judge() {
	eu := Place{Cluster: Cluster{Name: "eu"}, VHost: "shop", Kind: Exchange, Name: "orders"}
	us := Place{Cluster: Cluster{Name: "us"}, VHost: "shop", Kind: Exchange, Name: "orders"}
	m := Message{Exchange: "orders", Key: "order.paid"}

	m.Trail = Link{From: eu, To: us, MaxHops: 8}.Judge(m, m.Key).Trail
	echo := Link{From: us, To: eu, MaxHops: 8}.Judge(m, m.Key)

	fmt.Println(m.Trail)
	fmt.Println(echo.Action == Drop, echo.Reason == Cycle)
	// Output:
	// 1;1;orders/order.paid;eu//shop/x/orders,us//shop/x/orders
	// true true
}
