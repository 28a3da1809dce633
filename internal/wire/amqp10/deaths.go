package amqp10

import (
	"encoding/binary"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A dead letter's history has a name and a form of its own in each protocol.
const (
	deathHeader      = "x-death"
	deathsAnnotation = "x-opt-deaths"
)

// xDeath gives a history the field names that it has in AMQP 0-9-1.
func xDeath(v value) []any {
	list, _ := fieldAs[[]any](v)
	for _, entry := range list {
		death, ok := entry.(amqp.Table)
		if !ok {
			continue
		}
		death["time"] = death["first-time"]
		if ttl, ok := death["ttl"].(uint32); ok {
			death["original-expiration"] = strconv.FormatUint(uint64(ttl), 10)
		}
		delete(death, "first-time")
		delete(death, "last-time")
		delete(death, "ttl")
	}
	return list
}

// optDeaths encodes the header x-death as the annotation, or is false if no broker wrote that header. RabbitMQ
// converts the annotation back only with these very fields, types and order, and ends its consumer on any other.
func optDeaths(header any) (preencoded, bool) {
	deaths, _ := header.([]any)
	if len(deaths) == 0 {
		return nil, false
	}
	dst, start := openCompound(nil, codeArr32)
	for i, entry := range deaths {
		death, _ := entry.(amqp.Table)
		encoded, ok := encodeDeath(death)
		if !ok {
			return nil, false
		}
		dst = append(dst, encoded[min(i, 1):]...) // the members of an array share one format code
	}
	return closeCompound(dst, start, len(deaths)), true
}

func encodeDeath(death amqp.Table) ([]byte, bool) {
	queue, hasQueue := death["queue"].(string)
	reason, hasReason := death["reason"].(string)
	exchange, hasExchange := death["exchange"].(string)
	count, hasCount := death["count"].(int64)
	when, hasTime := death["time"].(time.Time)
	keys, hasKeys := stringArray(death["routing-keys"])
	fields := []any{
		symbol("queue"), text(queue), symbol("reason"), symbol(reason), symbol("count"), uint64(count),
		symbol("first-time"), when, symbol("last-time"), when, symbol("exchange"), text(exchange), symbol("routing-keys"), keys,
	}
	expiration, _ := death["original-expiration"].(string)
	if ttl := asTTL(expiration); ttl != nil {
		fields = append([]any{symbol("ttl"), ttl}, fields...)
	}
	encoded, _ := appendList(nil, fields)
	encoded[0] = codeMap32 // which is a list of keys and values in turn
	return encoded, hasQueue && hasReason && hasExchange && hasCount && hasTime && hasKeys
}

func stringArray(field any) (preencoded, bool) {
	list, ok := field.([]any)
	dst, start := openCompound(nil, codeArr32)
	dst = append(dst, codeString32)
	for _, member := range list {
		s, isString := member.(string)
		dst, ok = append(binary.BigEndian.AppendUint32(dst, uint32(len(s))), s...), ok && isString
	}
	return closeCompound(dst, start, len(list)), ok
}
