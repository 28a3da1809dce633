"""Reads and writes whole AMQP 1.0 messages with Proton's codec, and loses no type on the way."""

from cproton import pn_data_get_symbol
from proton import Data, Described, ulong

SECTIONS = ["header", "delivery-annotations", "annotations", "properties", "application-properties",
            "data", "sequence", "value", "footer"]
FIELDS = {
    "header": ["durable", "priority", "ttl", "first-acquirer", "delivery-count"],
    "properties": ["message-id", "user-id", "to", "subject", "reply-to", "correlation-id", "content-type",
                   "content-encoding", "absolute-expiry-time", "creation-time", "group-id", "group-sequence",
                   "reply-to-group-id"],
}


def encode(name, content):
    """Returns one section. The content of a header or of properties is a dict of its fields."""
    if name in FIELDS:
        content = [content.get(field) for field in FIELDS[name]]
    data = Data()
    data.put_object(Described(ulong(0x70 + SECTIONS.index(name)), content))
    return data.encode()


def sections(raw):
    """Yields each section's name, its bytes, and a Data that points at its content."""
    while raw:
        data = Data()
        size = data.decode(raw)
        data.rewind()
        data.next()
        data.enter()
        data.next()
        name = SECTIONS[data.get_ulong() - 0x70]
        data.next()
        yield name, raw[:size], data
        raw = raw[size:]


def members(data):
    """Returns the members of a list, a map, an array or a described value, as text."""
    found = []
    data.enter()
    while data.next():
        found.append(typed(data))
    data.exit()
    return found


def typed(data):
    """Returns a value with its type, as text that does not depend on widths or on the order of a map."""
    kind = Data.type_name(data.type())
    if kind == "map":
        found = members(data)
        return "map{%s}" % ", ".join(sorted("%s: %s" % pair for pair in zip(found[::2], found[1::2])))
    if kind in ("list", "array", "described"):
        return "%s[%s]" % (kind, ", ".join(members(data)))
    if kind == "symbol":  # which Proton decodes only if it is ASCII, and RabbitMQ makes of any header's name
        return "symbol " + pn_data_get_symbol(data._data).decode()
    value = data.get_object()
    if isinstance(value, (bytes, memoryview)):
        value = bytes(value).hex()
    elif isinstance(value, int) and kind != "bool":
        value = int(value)
    elif isinstance(value, float):
        value = float(value)
    elif isinstance(value, str):
        value = "".join(value)
    return "null" if value is None else "%s %s" % (kind, value)


def describe(raw):
    """Returns every value of a message by its place, such as properties.subject."""
    places = {}
    for name, _, data in sections(raw):
        if name in FIELDS:
            places.update((name + "." + field, value) for field, value in zip(FIELDS[name], members(data)) if value != "null")
        elif name in ("data", "sequence", "value"):
            places["body"] = (places.get("body", "") + " %s(%s)" % (name, typed(data))).strip()
        else:
            found = members(data)
            usual = "string " if name == "application-properties" else "symbol "
            places.update((name + "." + key.removeprefix(usual), value) for key, value in zip(found[::2], found[1::2]))
    return places
