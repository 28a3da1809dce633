package amqp10

import (
	"encoding/binary"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"
	streamamqp "github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"

	"github.com/wanbridge/wanbridge/bridge/config"
)

// preencoded is a value in its encoding, for the one type that the client library does not export.
type preencoded []byte

func symbol(name string) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{codeSymbol32}, uint32(len(name))), name...)
}

// encode has the client library write a value, as the body of a message that holds nothing else.
func encode(v any) ([]byte, error) {
	switch v := v.(type) {
	case nil:
		return []byte{codeNull}, nil
	case preencoded:
		return v, nil
	}
	section, err := (&streamamqp.Message{Value: encodable(v)}).MarshalBinary()
	if err != nil {
		return nil, err
	}
	const descriptorSize = 3
	return section[descriptorSize:], nil
}

// encodable turns a field of an AMQP 0-9-1 table into the library's types.
func encodable(v any) any {
	switch v := v.(type) {
	case string:
		if !utf8.ValidString(v) {
			return []byte(v)
		}
	case config.Table:
		return encodable(amqp.Table(v))
	case amqp.Table:
		table := streamamqp.Annotations{} // whose keys become symbols
		for name, member := range v {
			table[name] = encodable(member)
		}
		return table
	case []any:
		list := make([]any, len(v))
		for i, member := range v {
			list[i] = encodable(member)
		}
		return list
	}
	return v
}
