package bridge

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/wanbridge/wanbridge/internal/engine"
	"github.com/wanbridge/wanbridge/internal/health"
)

const (
	header   = `{"version":1,"host":"a"}` + "\n"
	goodLine = `{"name":"orders","site":"eu","health":"ok"}` + "\n"
)

func packed(text string) []byte {
	var body bytes.Buffer
	packer, _ := gzip.NewWriterLevel(&body, gzip.BestSpeed)
	_, _ = packer.Write([]byte(text))
	_ = packer.Close()
	return body.Bytes()
}

func idleLinks(count int) (links []reportedLink) {
	counts := engine.NewMeter(nil).Counts()
	for i := range count {
		link := reported(fmt.Sprint("link", i), health.Running)
		link.From, link.To = Place{"eu", "/", "queue", fmt.Sprint("out", i)}, Place{"us", "/", "queue", fmt.Sprint("in", i)}
		link.Since, link.RTTSeconds = time.Unix(2e9, int64(i)*7_654_321), 0.08+float64(i*i)/1e9
		link.DroppedMessages, link.ParkedMessages = counts.Dropped, counts.Parked
		links = append(links, link)
	}
	return links
}

func TestAReportArrivesAsItWasSent(t *testing.T) {
	at, link := time.Unix(2e9, 0).UTC(), reported("jobs_1", health.Running)
	link.Attention, link.Notices = []Attention{{Cause: "gap", Reason: "<b>é\n", Remedy: "look", Time: at}}, []Notice{{at, "a notice"}}
	link.Orphans, link.Since, link.LagSeconds = []Orphan{{"eu", "/", "wanbridge.old", 3, at}}, at, 1.5
	link.DroppedMessages, link.ParkedMessages = map[string]int64{"cycle": 2}, map[string]int64{"refused": 1}
	link.setHealth(health.Attention)
	sent := siteReport{reportHeader{Version: reportVersion, Host: "a", Started: at, Time: at}, []reportedLink{link}}
	if got, _, outcome := new(reportParser).parse(sent.encode()); outcome != accepted || !reflect.DeepEqual(got, sent) {
		t.Errorf("%s:\n got %+v\nwant %+v", outcome, got, sent)
	}
}

func TestAThousandLinksFitInASmallReport(t *testing.T) {
	body := siteReport{links: idleLinks(1000)}.encode()
	if got, _, _ := new(reportParser).parse(body); len(got.links) != 1000 || len(body) > 40<<10 {
		t.Errorf("%d links take %d bytes", len(got.links), len(body))
	}
}

func TestAFullReportLeavesOutTheLinksThatAreBestOff(t *testing.T) {
	noisy := idleLinks(1000)
	for i := range noisy {
		for range 30 {
			noisy[i].Reason += rand.Text()
		}
	}
	for name, links := range map[string][]reportedLink{"many": idleLinks(maxReportLinks + 5), "wordy": noisy} {
		links = append(links, reported("worst", health.Down))
		got, _, outcome := new(reportParser).parse(siteReport{links: links}.encode())
		if outcome != accepted || got.Omitted == 0 || got.Omitted+len(got.links) != len(links) || got.links[0].Name != "worst" {
			t.Errorf("%s: %s, with %d links and %d omitted", name, outcome, len(got.links), got.Omitted)
		}
	}
}

func TestWhatIsNotAReportIsToldApart(t *testing.T) {
	whole, parser := packed(header+goodLine), new(reportParser)
	for name, c := range map[string]struct {
		body []byte
		want reportOutcome
	}{
		"empty":                   {nil, malformed},
		"not packed":              {[]byte(header), malformed},
		"cut short":               {whole[:len(whole)-4], malformed},
		"no version":              {packed("{}"), malformed},
		"a link with no name":     {packed(header + `{"health":"ok"}`), malformed},
		"a health of its own":     {packed(header + `{"name":"a","health":"great"}`), malformed},
		"a number as text":        {packed(header + `{"name":"a","health":"ok","lag_seconds":"1"}`), malformed},
		"a later version":         {packed(`{"version":2}` + "\nanything"), unsupported},
		"a later field":           {packed(`{"version":1,"more":[1]}` + "\n" + goodLine), accepted},
		"large":                   {make([]byte, maxReportBytes+1), oversized},
		"a long line":             {packed(header + strings.Repeat(" ", maxReportLine) + goodLine), oversized},
		"large when unpacked":     {packed(header + strings.Repeat(strings.Repeat(" ", 16<<10)+goodLine, 1000)), oversized},
		"more links than allowed": {packed(header + strings.Repeat(goodLine, maxReportLinks+1)), oversized},
	} {
		if _, unpacked, got := parser.parse(c.body); got != c.want || unpacked > maxReportText+1 {
			t.Errorf("%s is %s after %d bytes, want %s", name, got, unpacked, c.want)
		}
	}
}

// FuzzReport checks that whatever is accepted is small, and leaves a view that can be served and scraped.
func FuzzReport(f *testing.F) {
	f.Add(header + goodLine + goodLine)
	f.Add(`{"version":1,"farewell":"stopped"}`)
	f.Add(header + `{"name":"jobs_\ud800","site":"eu","member_of":"jobs","health":"attention","attention":[{},{},{},{},{},{},{},null],"lag_seconds":1e308}`)
	f.Add(header + `{"name":"a","health":"ok","since":"2030-01-01T00:00:00+24:00","notices":[{"time":"0000-01-01T00:00:00+01:00"}],"severity":9999}`)
	f.Add(header + `{"name":"` + strings.Repeat("é", 5000) + `","health":"failing","state":"standby","dropped_messages":{"":-1,"a":1}}`)
	w := watchAt(f, "us")
	f.Fuzz(func(t *testing.T, text string) {
		w.senders, w.kept, w.now = map[string]*sender{}, 0, w.now.Add(time.Minute)
		w.hear(w.now, "us", "raw", []byte(text))
		w.hear(w.now, "us", "packed", packed(text))
		for _, later := range []time.Duration{0, silenceLimit} {
			links, _ := w.links(w.now.Add(later), siteReport{})
			if _, err := json.Marshal(links); err != nil {
				t.Fatal(err)
			}
			for _, link := range links {
				if len(link.Name) > maxName || len(link.Attention) > maxListed || link.LagSeconds < 0 || link.LagSeconds > maxSeconds || link.Severity > 999 {
					t.Fatalf("%+v", link)
				}
			}
			for key := range worstByFileLink(links) {
				if _, inFile := w.file[key]; !inFile {
					t.Fatalf("a report has made the series %v", key)
				}
			}
		}
	})
}

func BenchmarkReportOfAThousandLinks(b *testing.B) {
	r, parser := siteReport{links: idleLinks(1000)}, new(reportParser)
	body := r.encode()
	b.Run("encode", func(b *testing.B) {
		for b.Loop() {
			r.encode()
		}
		b.ReportMetric(float64(len(body)), "bytes")
	})
	b.Run("parse", func(b *testing.B) {
		for b.Loop() {
			parser.parse(body)
		}
	})
}

// inflate fills every text, time, list and map under a value beyond its bound.
func inflate(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		v.SetString(strings.Repeat("x", 2*maxSentence))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		inflate(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1000, 1000))
		for i := range v.Len() {
			inflate(v.Index(i))
		}
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		for i := range 10_000 {
			v.SetMapIndex(reflect.ValueOf(fmt.Sprint(i)), reflect.ValueOf(int64(1)))
		}
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			v.Set(reflect.ValueOf(time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC)))
			return
		}
		for i := range v.NumField() {
			inflate(v.Field(i))
		}
	}
}

func TestEveryFieldOfALinksStatusIsBoundedInAReport(t *testing.T) {
	var link reportedLink
	inflate(reflect.ValueOf(&link.LinkStatus).Elem())
	link.Health = "ok"
	link.bound()
	line, err := json.Marshal(link)
	if err != nil || len(line) >= maxReportLine || bytes.Contains(line, bytes.Repeat([]byte("x"), maxSentence+1)) {
		t.Errorf("a field has been added that bounded does not know: the line has %d bytes (%v)", len(line), err)
	}
}

func (r siteReport) encode() []byte { return r.pack(r.lines()) }
