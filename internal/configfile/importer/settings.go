package importer

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/wanbridge/wanbridge/bridge/config"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// fields is a JSON object, whose values are as someone entered them.
type fields map[string]json.RawMessage

// UnmarshalJSON also takes [], which is how Erlang writes an empty object, and an object inside a
// string, which is how rabbitmqctl's lists and some old exports write a parameter.
func (f *fields) UnmarshalJSON(data []byte) error {
	*f = fields{}
	if len(data) > maxDefinition {
		return errLargeDefinition
	}
	var list []json.RawMessage
	if json.Unmarshal(data, &list) == nil && len(list) == 0 {
		return nil
	}
	return json.Unmarshal(unquoteJSON(data), (*map[string]json.RawMessage)(f))
}

func unquoteJSON(raw json.RawMessage) json.RawMessage {
	var inner string
	if json.Unmarshal(raw, &inner) == nil {
		return json.RawMessage(inner)
	}
	return raw
}

// text returns a string's content, or a number or boolean as written.
func text(raw json.RawMessage) string { return string(unquoteJSON(raw)) }

// asJSON encodes a value that was read from another format.
func asJSON(value any) json.RawMessage {
	encoded, _ := json.Marshal(value) // it holds only tables, lists, text and finite numbers
	return encoded
}

// settings are the keys of a definition that are still to be converted. Each is taken out as it is
// read, so that what is left can be reported.
type settings struct {
	*subject
	fields fields
}

// take returns the first of the keys that is set; the others are older spellings, which lose to it.
func (s settings) take(keys ...string) (key string, raw json.RawMessage) {
	for _, k := range slices.Backward(keys) {
		if value, ok := s.fields[k]; ok && string(value) != "null" {
			key, raw = k, value
		}
		delete(s.fields, k)
	}
	return key, raw
}

func (s settings) text(keys ...string) (value string, given bool) {
	_, raw := s.take(keys...)
	return text(raw), raw != nil
}

// name is text in which a template may have left placeholders.
func (s settings) name(key string) (value string, given bool) {
	value, given = s.text(key)
	return s.c.templated(value), given
}

func (s settings) flag(keys ...string) bool {
	key, raw := s.take(keys...)
	value, err := strconv.ParseBool(text(raw))
	if raw != nil && err != nil {
		s.note(NotConverted, "%s is not true or false", key)
	}
	return value
}

func (s settings) number(keys ...string) (value int64, given bool) {
	key, raw := s.take(keys...)
	value, err := strconv.ParseInt(strings.TrimSuffix(text(raw), ".0"), 10, 40) // no more fits a time span in milliseconds
	if raw != nil && (err != nil || value < 0) {
		s.note(NotConverted, "%s is not a whole number in range, so the default applies", key)
		return 0, false
	}
	return value, raw != nil
}

// milliseconds reads a time to live.
func (s settings) milliseconds(key string) (ttl time.Duration, given bool) {
	ms, given := s.number(key)
	if given && ms == 0 {
		s.note(Changed, "%s of 0 becomes 1ms, since 0 means no limit here", key)
	}
	return time.Duration(max(ms, 1)) * time.Millisecond, given
}

func (s settings) uris(key string) []string {
	_, raw := s.take(key)
	var list []string
	if json.Unmarshal(raw, &list) != nil && raw != nil {
		list = []string{text(raw)}
	}
	return list
}

func (s settings) object(keys ...string) settings {
	key, raw := s.take(keys...)
	var f fields
	if raw != nil && json.Unmarshal(raw, &f) != nil {
		s.note(NotConverted, "%s is not an object", key)
	}
	return settings{s.subject, f}
}

func (s settings) table(key string) config.Table {
	var t config.Table
	for name, raw := range s.object(key).fields {
		decoder := json.NewDecoder(bytes.NewReader(raw))
		decoder.UseNumber()
		var value any
		_ = decoder.Decode(&value) // it has been parsed once already
		if t == nil {
			t = config.Table{}
		}
		t[name] = tableValue(value)
	}
	return t
}

func tableValue(value any) any {
	switch value := value.(type) {
	case json.Number:
		if n, err := value.Int64(); err == nil {
			return n
		}
		f, _ := value.Float64() // out of range is infinite, which the loader refuses
		return f
	case []any:
		for i := range value {
			value[i] = tableValue(value[i])
		}
	case map[string]any:
		for name := range value {
			value[name] = tableValue(value[name])
		}
		return config.Table(value)
	}
	return value
}

// keys returns those that nothing has taken.
func (s settings) keys() []string { return slices.Sorted(maps.Keys(s.fields)) }

// reportUnknownKeys names the keys that nothing has taken.
func (s settings) reportUnknownKeys() {
	for _, key := range s.keys() {
		s.note(NotConverted, "the key %s is unknown", yamldoc.Quote(key))
	}
}

// delivery converts the keys that the two plugins share.
func (s settings) delivery(l *config.Link, prefetchKeys ...string) {
	switch mode, given := s.text("ack-mode"); config.AckMode(mode) {
	case config.OnPublish, config.NoAck:
		l.AckMode = config.AckMode(mode)
		s.note(ToDo, "ack_mode: %s is kept, and can lose messages; on-confirm is seldom slower here", mode)
	case config.OnConfirm:
	default:
		if given {
			s.note(NotConverted, "ack-mode has an unknown value, so on-confirm applies")
		}
	}
	if n, given := s.number(prefetchKeys...); given {
		s.note(Changed, "the prefetch of %d is dropped, since the window sizes itself; set max_prefetch to keep it as a ceiling", n)
	}
	const day = 24 * 60 * 60
	switch seconds, given := s.number("reconnect-delay"); {
	case given && seconds == 0:
		s.note(Changed, "reconnect-delay is 0, but a link always reconnects")
	case given:
		l.ReconnectDelay = time.Duration(min(seconds, day)) * time.Second
	}
}
