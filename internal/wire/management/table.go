package management

import (
	"bytes"
	"encoding/json"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// Table is an AMQP table as far as JSON preserves it, in the types of config.Table. The width of a
// number is lost, but an integer stays an exact int64 and a float stays a float.
type Table config.Table

func (t *Table) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var value any
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	table, _ := typed(value).(config.Table) // Erlang writes an empty table as []
	*t = Table(table)
	return nil
}

func typed(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for name, element := range v {
			v[name] = typed(element)
		}
		return config.Table(v)
	case []any:
		for i, element := range v {
			v[i] = typed(element)
		}
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		n, _ := v.Float64()
		return n
	}
	return value
}
