package config

import (
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/invopop/jsonschema"

	"github.com/wanbridge/wanbridge/internal/configfile/form"
	"github.com/wanbridge/wanbridge/internal/configfile/yamldoc"
)

// The broker refuses these arguments as text, which is what a quoted number or a variable would be.
var numericArguments = []string{
	"x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "x-max-priority", "x-delivery-limit",
	"x-quorum-initial-group-size", "x-initial-cluster-size", "x-stream-max-segment-size-bytes", "x-consumer-timeout", "x-priority",
}

// table reads headers or arguments on top of those that to already has.
func table(to *Table) form.Form {
	return form.Form{
		Schema: func() *jsonschema.Schema { return &jsonschema.Schema{Type: "object"} },
		Read: func(v *yamldoc.Value) {
			if v.Kind != yamldoc.Mapping && v.Kind != yamldoc.Null {
				v.Errorf("expected a mapping; write {name: value}")
			} else if len(v.Children) > 0 {
				merged := Table{}
				maps.Copy(merged, *to)
				maps.Copy(merged, readTable(v))
				*to = merged
			}
		},
	}
}

func readTable(v *yamldoc.Value) Table {
	t := Table{}
	if len(v.Children) > maxTable {
		v.Errorf("has %d entries; at most %d are allowed", len(v.Children), maxTable)
		return t
	}
	for _, child := range v.Children {
		if child.Key == "" || len(child.Key) > math.MaxUint8 {
			child.Errorf("a name of %d bytes; AMQP allows 1 to %d", len(child.Key), math.MaxUint8)
		}
		if slices.Contains(numericArguments, child.Key) {
			var n int64
			form.Int(&n, math.MinInt32, math.MaxInt64).Read(child)
			t[child.Key] = n
		} else {
			t[child.Key] = tableValue(child)
		}
	}
	return t
}

// tableValue keeps the type that YAML gives a value: quoted or from a variable it is text, unless tagged.
func tableValue(v *yamldoc.Value) any {
	switch v.Kind {
	case yamldoc.Null:
		return nil
	case yamldoc.Mapping:
		return readTable(v)
	case yamldoc.List:
		list := make([]any, len(v.Children))
		for i, child := range v.Children {
			list[i] = tableValue(child)
		}
		return list
	}
	switch v.Tag() {
	case "!!bool":
		var b bool
		form.Bool(&b).Read(v)
		return b
	case "!!int":
		// 007 and 0x1F are more likely codes than numbers, and a wrong guess would never match a binding.
		n, err := strconv.ParseInt(v.Text, 10, 64)
		if err != nil || strconv.FormatInt(n, 10) != v.Text {
			v.Errorf("%s may be a number or text; write it in plain decimal, or in quotes", v.Quoted())
		}
		return n
	case "!!float":
		f, err := strconv.ParseFloat(v.Text, 64)
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			v.Errorf("%s is not a finite number; put it in quotes if it is text", v.Quoted())
		}
		return f
	}
	return v.Text
}
