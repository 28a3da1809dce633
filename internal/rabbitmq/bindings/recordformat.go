package bindings

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"

	"github.com/wanbridge/wanbridge/internal/wire/amqp091"
)

const (
	// recordType is the type property of a record, and names its format: gzipped JSON, a list of recordedBinding.
	recordType = "wanbridge.bindings.v1"
	maxRecord  = 128 << 20 // bytes, once unzipped
)

var errRecordFormat = errors.New("it holds a message that this release cannot read")

// recordedBinding is a binding in a record. Its arguments stay as AMQP encodes them, since only the very
// same types unbind it.
type recordedBinding struct {
	Exchange  string `json:"exchange"`
	Key       string `json:"key"`
	Arguments []byte `json:"arguments"`
}

func encodeRecord(bindings []amqp091.Binding) ([]byte, error) {
	list := make([]recordedBinding, len(bindings))
	for i, b := range bindings {
		list[i] = recordedBinding{b.Exchange, b.Key, []byte(b.Arguments)}
	}
	var body bytes.Buffer
	zipped := gzip.NewWriter(&body)
	err := errors.Join(json.NewEncoder(zipped).Encode(list), zipped.Close())
	return body.Bytes(), err
}

func decodeRecord(kind string, body []byte) ([]amqp091.Binding, error) {
	var list []recordedBinding
	zipped, err := gzip.NewReader(bytes.NewReader(body))
	if kind != recordType || err != nil || json.NewDecoder(io.LimitReader(zipped, maxRecord)).Decode(&list) != nil {
		return nil, errRecordFormat
	}
	bindings := make([]amqp091.Binding, len(list))
	for i, r := range list {
		if bindings[i] = (amqp091.Binding{Exchange: r.Exchange, Key: r.Key, Arguments: string(r.Arguments)}); !bindings[i].Valid() {
			return nil, errRecordFormat
		}
	}
	return bindings, nil
}
