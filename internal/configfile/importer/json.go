package importer

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// reply is a JSON object that holds lists: an export, some of one, or a page of the management API.
type reply struct {
	definitions
	Page objects `json:"items"`

	// An export's other lists only show that it is one.
	VHosts           present `json:"vhosts"`
	Users            present `json:"users"`
	Permissions      present `json:"permissions"`
	TopicPermissions present `json:"topic_permissions"`
	Bindings         present `json:"bindings"`

	Error present `json:"error"`
}

// present records that a key is there, and keeps nothing of its value.
type present bool

// UnmarshalJSON implements json.Unmarshaler.
func (p *present) UnmarshalJSON([]byte) error {
	*p = true
	return nil
}

func (r reply) isExport() bool {
	return r.Version != "" || bool(r.VHosts || r.Users || r.Permissions || r.TopicPermissions || r.Bindings) ||
		r.Global != nil || r.Parameters != nil || r.Policies != nil || r.Queues != nil || r.Exchanges != nil
}

// readJSON reads one JSON value, or several in a row, as jq or a loop over vhosts prints them.
func (f *file) readJSON() error {
	f.parts = make([]definitions, 1)
	if json.Valid(f.Data) { // spares the copy that a decoder makes
		return f.readValue(f.Data)
	}
	decoder := json.NewDecoder(bytes.NewReader(f.Data))
	for range maxObjects {
		start := decoder.InputOffset()
		if err := decoder.Decode(new(present)); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return f.syntaxError(start, errors.Is(err, io.ErrUnexpectedEOF))
		}
		if err := f.readValue(f.Data[start:decoder.InputOffset()]); err != nil {
			return err
		}
		if f.parts[0].longestList() > maxObjects {
			break
		}
	}
	return errLongList
}

// syntaxError explains what is wrong with the value at an offset. The decoder's own words can quote part of a password.
func (f *file) syntaxError(start int64, cutShort bool) error {
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(f.Data[start:], new(present))); ok {
		start += syntax.Offset
	}
	cause := "not valid JSON, which allows no comments, trailing commas or unquoted placeholders; correct it, or"
	if cutShort {
		cause = "the file is cut short;"
	}
	return fmt.Errorf("%s:%d: %s %s", f.Path, 1+bytes.Count(f.Data[:min(int(start), len(f.Data))], []byte("\n")), cause, exportRemedy)
}

func (f *file) readValue(data []byte) error {
	var r reply
	var err error
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) {
		err = json.Unmarshal(data, &r.Page)
	} else {
		err = json.Unmarshal(data, &r)
	}
	switch {
	case err != nil:
	case bool(r.Error):
		return fmt.Errorf("%s: this is an error from the management API; check the URL and the login, or %s", f.Path, exportRemedy)
	case r.isExport():
		r.placeIn(r.VHostName) // now, since the next value may be another vhost's
		f.parts[0].join(r.definitions)
	case r.Page != nil:
		err = f.addItems(r.Page)
	default:
		err = f.readItem(data)
	}
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := mistyped.Field[strings.LastIndexByte(mistyped.Field, '.')+1:]
		return fmt.Errorf("%s: %s has a value of the wrong type; %s", f.Path, cmp.Or(field, "the file"), exportRemedy)
	}
	return err
}

// readItem reads a single object: as the API returns it, or as a PUT or set_parameter takes it, without its name.
func (f *file) readItem(data []byte) error {
	var o object
	if err := json.Unmarshal(data, &o); err != nil {
		return err
	}
	if o.Component == "" && o.Definition == nil {
		value := o.Value
		if value == nil {
			value = data
		}
		var keys fields
		switch _ = keys.UnmarshalJSON(value); { // any other value leaves no keys
		case keys["src-uri"] != nil:
			o.Component, o.Value = shovelComponent, value
		case keys["uri"] != nil && !bool(o.Upstream):
			o.Component, o.Value = upstreamComponent, value
		case o.Name == "" && !bool(o.Upstream || o.Source || o.User):
			return unknownFormat(f)
		}
	}
	o.Name = cmp.Or(o.Name, f.stem())
	return f.addItems(objects{o})
}

var queueTypes = []string{"classic", "quorum", "stream"}

// addItems sorts the items of a list that does not say what it lists.
func (f *file) addItems(items objects) error {
	d := &f.parts[0]
	for _, o := range items {
		switch {
		case o.Component != "":
			d.Parameters = append(d.Parameters, o)
		case o.Definition != nil:
			d.Policies = append(d.Policies, o)
		case bool(o.Tracing): // a vhost, which has messages too
		case o.Value != nil:
			d.Global = append(d.Global, o)
		case bool(o.Upstream) || o.Type == "static" || o.Type == "dynamic":
			return errStatus(f)
		case o.Type == "" && bool(o.Durable || o.Messages), slices.Contains(queueTypes, o.declaredType()), strings.HasSuffix(o.Type, "_queue"):
			d.Queues = append(d.Queues, o)
		case o.Type != "":
			d.Exchanges = append(d.Exchanges, o)
		}
	}
	return nil
}

func errStatus(f *file) error {
	return fmt.Errorf("%s: this is the status of shovels or federation links, which lacks their settings; %s", f.Path, exportRemedy)
}
