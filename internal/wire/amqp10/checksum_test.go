package amqp10

import (
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/lab"
	"github.com/wanbridge/wanbridge/loopguard"
)

const (
	uuidText       = "00112233-4455-6677-8899-aabbccddeeff"
	uuidProperties = "005373 c0 12 01 98 00112233445566778899aabbccddeeff"
)

// sameMessages lists the forms that conversions give one message. No two entries are the same message.
var sameMessages = map[string]struct {
	stored    []string
	published []amqp.Publishing
}{
	"data": {
		[]string{"005375 a002 6162", "005375 a001 61 005375 b000000001 62 005378 c10100", "005377 a102 6162", "005377 b100000002 6162"},
		[]amqp.Publishing{{Body: []byte("ab")}, {Type: encodedType, Body: unhex("005375 a002 6162")}},
	},
	"another body": {[]string{"005375 a002 6163"}, nil},
	"a list":       {[]string{"005377 c0 06 02 5407 a10161", "005377 d0 0000000f 00000002 7100000007 b10000000161"}, nil},
	"another list": {[]string{"005377 c0 06 02 5408 a10161"}, nil},
	"a number as the id": {
		[]string{"005373 c0 03 01 5307 005375 a000", "005373 c0 04 01 a10137 005375 a000"},
		[]amqp.Publishing{{MessageId: "7"}},
	},
	"a UUID as the id": {
		[]string{uuidProperties + "005375 a000"},
		[]amqp.Publishing{
			{MessageId: uuidText}, {MessageId: uuidPrefix + strings.ToUpper(uuidText)},
			{MessageId: "replaced", Headers: amqp.Table{propertiesHeader: string(unhex(uuidProperties))}},
		},
	},
	"an id that 0-9-1 cannot hold": {
		[]string{"005375 a000", "005373 c0 04 01 a00101 005375 a000", "005373 d0 00000109 00000001 b100000100" + strings.Repeat("61", 256)},
		[]amqp.Publishing{{MessageId: "AQ==", Headers: amqp.Table{idTypeHeader: "binary"}}},
	},
}

func TestAChecksumSurvivesEveryConversionAndTellsMessagesApart(t *testing.T) {
	seen := map[loopguard.Checksum]string{}
	for name, forms := range sameMessages {
		want := mustParse(t, unhex(forms.stored[0])).Checksum()
		if other, ok := seen[want]; ok {
			t.Errorf("%s has the checksum of %s", name, other)
		}
		seen[want] = name
		published := forms.published
		for _, stored := range forms.stored {
			m := mustParse(t, unhex(stored))
			if published = append(published, m.Publishing()); m.Checksum() != want {
				t.Errorf("%s has another checksum as %s", name, stored)
			}
		}
		for _, p := range published {
			if Checksum(&p) != want {
				t.Errorf("%s has another checksum as %+v", name, p)
			}
		}
	}
}

func TestAPatchEndsTheTrailInTheChecksumOfWhatItWrites(t *testing.T) {
	for _, set := range []config.Properties{{}, {MessageID: new("set")}, {AppID: new("set")}} {
		var patch Patch
		lab.Must(t, patch.SetTrail(loopguard.NoHops))
		lab.Must(t, patch.SetProperties(set, "4.2.5"))
		for name, forms := range sameMessages {
			once := mustParse(t, patch.Append(nil, mustParse(t, unhex(forms.stored[0]))))
			twice := mustParse(t, patch.Append(nil, once))
			if got := twice.Header(loopguard.Header); got != loopguard.WithChecksum(loopguard.NoHops, twice.Checksum()) {
				t.Errorf("%s with %+v has the trail %q", name, set, got)
			}
		}
	}
}

func TestAChecksumCostsNoAllocation(t *testing.T) {
	stored, published := mustParse(t, unhex(uuidProperties+"005375 a001 61")), amqp.Publishing{MessageId: uuidText, Body: []byte("a")}
	if n := testing.AllocsPerRun(10, func() { _, _ = stored.Checksum(), Checksum(&published) }); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkPatch(b *testing.B) {
	m, _ := Parse(unhex("005372 c1 17 02 a30d782d726f7574696e672d6b6579 a1056f72646572" + uuidProperties + "005375 b000000400" + strings.Repeat("61", 1024)))
	var plain, summed Patch
	_, _ = plain.SetHeader(loopguard.Header, loopguard.NoHops), summed.SetTrail(loopguard.NoHops)
	for name, patch := range map[string]*Patch{"plain": &plain, "with checksum": &summed} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for scratch := []byte(nil); b.Loop(); {
				scratch = patch.Append(scratch[:0], &m)
			}
		})
	}
}
