package importer

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/configfile/erlang"
)

// staticShovel is an entry of shovels in advanced.config.
type staticShovel struct {
	name string
	body erlang.Term
}

func (f *file) readErlang() error {
	f.parts = make([]definitions, 1)
	return f.parts[0].readErlang(f.Path, string(f.Data), 0)
}

// readErlang reads advanced.config or rabbitmq.config, or the entry of rabbitmq_shovel alone. The text starts below a line of the file.
func (d *definitions) readErlang(path, text string, below int) error {
	applications, err := erlang.Parse(text)
	if mistake, ok := errors.AsType[*erlang.Error](err); ok {
		return fmt.Errorf("%s:%d: %s", path, below+mistake.Line, mistake.Message)
	}
	if applications.Kind == erlang.Tuple {
		applications = erlang.Term{Items: []erlang.Term{applications}}
	}
	plugin := applications.Get("rabbitmq_shovel")
	for _, list := range []erlang.Term{applications, plugin, plugin.Get("shovels")} {
		if list.Kind == erlang.Expression {
			return fmt.Errorf("%s:%d: this is an expression, and import evaluates none; write its value in a copy of the file", path, below+list.Line)
		}
	}
	d.ClusterName, d.Static = applications.Get("rabbit").Get("cluster_name").Text, []staticShovel{}
	for _, entry := range slices.Concat(plugin.Get("shovels").Items, applications.Get("shovels").Items) {
		name, body, ok := entry.Property()
		if !ok || body.Kind != erlang.List {
			return fmt.Errorf("%s:%d: a shovel must be {name, [settings]}, with an atom as its name; correct it", path, below+entry.Line)
		}
		d.Static = append(d.Static, staticShovel{name, body})
	}
	return nil
}

// staticSpelling makes the notes speak of the keys that a static shovel has.
var staticSpelling = strings.NewReplacer(
	"src-uri", "the source's URI", "dest-uri", "the destination's URI", "src-protocol", "the source's protocol", "dest-protocol", "the destination's protocol",
	"src-address", "source_address", "dest-address", "target_address", "src-consumer-args", "consumer_args", "dest-queue-args", "the queue's arguments",
	"src-prefetch-count", "prefetch_count", "ack-mode", "ack_mode", "reconnect-delay", "reconnect_delay",
)

// translation turns a static shovel into the settings of a dynamic one, and keeps what those cannot say.
type translation struct {
	settings
	shovel  string
	headers config.Table
	invalid bool
}

// text returns a name. The conversion goes through JSON, which would replace what is not UTF-8.
func (t *translation) text(term erlang.Term) string {
	if !utf8.ValidString(term.Text) {
		t.invalid = true
		t.note(NotConverted, `a binary on line %d is not UTF-8, which a link's names must be; write its link by hand`, term.Line)
	}
	return term.Text
}

// set gives the dynamic shovel a key, if the static one has a value for it.
func (t *translation) set(key string, term erlang.Term) {
	if term.Exists() {
		t.fields[key] = asJSON(t.value(term))
	}
}

// value returns a scalar, or a table in either of Erlang's forms: [{Key, Type, Value}] or [{Key, Value}].
func (t *translation) value(term erlang.Term) any {
	switch term.Kind {
	case erlang.Number:
		if n, err := strconv.ParseInt(term.Text, 10, 64); err == nil {
			return n
		}
		f, _ := strconv.ParseFloat(term.Text, 64) // the parser wrote it
		return f
	case erlang.List:
		table := config.Table{}
		for _, entry := range term.Items {
			if n := len(entry.Items); n == 2 || n == 3 {
				table[t.text(entry.Items[0])] = t.typedValue(entry.Items[n-2], entry.Items[n-1])
			} else {
				t.note(NotConverted, "an entry on line %d is not {Key, Type, Value}", entry.Line)
			}
		}
		return table
	case erlang.Atom:
		if term.Text == "undefined" {
			return nil
		} else if term.IsTrue() || term.Text == "false" {
			return term.IsTrue()
		}
	}
	return t.text(term)
}

func (t *translation) typedValue(amqpType, term erlang.Term) any {
	if amqpType.Kind != erlang.Atom || amqpType.Text != "array" {
		return t.value(term)
	}
	array := []any{}
	for _, item := range term.Items {
		if len(item.Items) == 2 {
			array = append(array, t.typedValue(item.Items[0], item.Items[1]))
		}
	}
	return array
}

func (t *translation) table(term erlang.Term) config.Table {
	if table, _ := t.value(term).(config.Table); len(table) > 0 {
		return table
	}
	return nil
}

func (c *conversion) convertStatic(exporter *cluster, shovel staticShovel) {
	origin := &subject{c: c, name: fmt.Sprintf("static shovel %q of %s", shovel.name, exporter.name), spelling: staticSpelling}
	if computed := shovel.body.Find(erlang.Expression); computed.Exists() {
		origin.note(NotConverted, "line %d has an expression, and import evaluates none; in a copy of the file write its value, or a placeholder in quotes", computed.Line)
		return
	}
	t := &translation{settings: settings{origin, fields{}}, shovel: shovel.name}
	top := origin.proplist("", shovel.body)
	source, dest, sourceKeys, destKeys := top.list("sources"), top.list("destinations"), top, top
	legacy := !shovel.body.Get("source").Exists()
	if !legacy {
		source, dest = top.list("source"), top.list("destination")
		sourceKeys, destKeys = source, dest
	}
	t.delivery(top, legacy)
	atSource, atDest := t.end("src", source), t.end("dest", dest)
	queue := t.source(sourceKeys, atSource)
	t.destination(destKeys, atDest)
	if t.invalid {
		return
	}
	l, ok := t.shovelLink(&vhost{name: "/", exporter: exporter})
	if !ok {
		return
	}
	top.reportUnknownKeys()
	source.reportUnknownKeys()
	dest.reportUnknownKeys()
	if t.headers != nil {
		l.SetHeaders = t.headers
	}
	for _, each := range queue.links(l) {
		c.addShovel(shovel.name, each)
	}
	atSource.reportLeftOver(origin, "source")
	atDest.reportLeftOver(origin, "destination")
	c.note(ToDo, "static shovels", "one stops only when it is taken out of the file and its node or the plugin is restarted, on each node that has the file")
}

func (t *translation) delivery(top proplist, legacy bool) {
	if mode := top.take("ack_mode"); mode.Exists() {
		t.fields["ack-mode"] = asJSON(strings.ReplaceAll(mode.Text, "_", "-"))
	} else if !legacy {
		t.note(Changed, "it gives no ack_mode, so the plugin ran it as no_ack, which can lose messages; the link waits for confirms")
	}
	t.set("reconnect-delay", top.take("reconnect_delay"))
}

// end translates how one end is reached, and returns what the shovel declares there.
func (t *translation) end(prefix string, p proplist) *declarations {
	t.set(prefix+"-protocol", p.take("protocol"))
	var uris []string
	for _, list := range []erlang.Term{p.take("uris"), p.take("brokers"), {Items: []erlang.Term{p.take("broker")}}} {
		if list.Kind == erlang.String { // the brackets are easily forgotten
			list.Items = []erlang.Term{list}
		}
		for _, u := range list.Items {
			if u.Kind == erlang.Tuple { // {encrypted, ...}
				u.Text = "${" + variableName(t.shovel+"_"+prefix+"_uri") + "}"
				t.note(ToDo, "%s-uri is encrypted, so it is a variable; for its value, run rabbitmqctl decode", prefix)
			}
			if u.Exists() {
				uris = append(uris, u.Text)
			}
		}
	}
	t.fields[prefix+"-uri"] = asJSON(uris)
	return t.declarations(p.take("declarations"))
}

func (t *translation) source(p proplist, d *declarations) *declaredQueue {
	for static, dynamic := range map[string]string{
		"prefetch_count": "src-prefetch-count", "delete_after": "src-delete-after", "delete_after_duration": "src-delete-after-duration", "source_address": "src-address",
	} {
		t.set(dynamic, p.take(static))
	}
	t.set("src-consumer-args", p.take("consumer_args"))
	name := p.take("queue")
	if t.fields["src-address"] != nil {
		return &declaredQueue{}
	}
	q := d.queue(t.text(name))
	switch q.used = true; {
	case q.standsForExchanges():
		t.fields["src-exchange"] = asJSON(q.bindings[0].exchange)
	case q.name == "":
		t.invalid = true
		t.note(NotConverted, "its source has no queue with a name, nor one that it declares and binds")
	default:
		t.fields["src-queue"], t.fields["src-queue-args"] = asJSON(q.name), asJSON(q.arguments)
	}
	return q
}

func (t *translation) destination(p proplist, d *declarations) {
	for _, key := range []string{"add_forward_headers", "add_timestamp_header", "properties", "application_properties", "message_annotations", "delivery_annotations"} {
		t.set("dest-"+strings.ReplaceAll(key, "_", "-"), p.take(key))
	}
	t.set("dest-address", p.take("target_address"))

	properties, given := p.list("publish_properties"), config.Table{}
	if t.headers = t.table(properties.take("headers")); t.headers != nil {
		t.note(Changed, "set_headers adds to a message's headers, where publish_properties replaced them all")
	}
	for _, key := range properties.keys {
		if value := properties.take(key); value.Exists() {
			given[key] = t.value(value)
		}
	}
	t.fields["dest-publish-properties"] = asJSON(given)

	publish := p.list("publish_fields")
	exchange, key := publish.take("exchange"), publish.take("routing_key")
	if local := p.take("dest_exchange"); local.Exists() {
		exchange, key = local, p.take("dest_routing_key")
	}
	for _, flag := range []string{"mandatory", "immediate", "ticket"} { // the plugin ignored returns, and a link handles them
		publish.take(flag)
	}
	publish.reportUnknownKeys()
	if q := d.queues[key.Text]; exchange.Exists() && exchange.Text == "" && key.Text != "" && q != nil && q.declared {
		t.fields["dest-queue"], t.fields["dest-queue-args"], q.used = asJSON(q.name), asJSON(q.arguments), true
		q.noteDurability(t.subject)
		return
	}
	t.set("dest-exchange", exchange)
	t.set("dest-exchange-key", key)
}
