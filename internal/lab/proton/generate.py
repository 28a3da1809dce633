"""Makes random messages with every section and type of AMQP 1.0."""

import random
import uuid

from proton import (UNDESCRIBED, Array, Data, Described, byte, char, decimal32, decimal64, decimal128, float32, int32,
                    short, symbol, timestamp, ubyte, uint, ulong, ushort)

from codec import encode


class Generator(random.Random):
    """With convertible set, it leaves out what ends an AMQP 0-9-1 consumer's connection to RabbitMQ 4.2."""

    def __init__(self, seed, convertible):
        super().__init__(seed)
        self.convertible = convertible

    def text(self):
        return "".join(self.choices("abc XYZ/%+:é語", k=self.choice([1, 5, 20, 300])))

    def word(self):
        return "".join(self.choices("abcdefgh", k=6))

    def number(self, bits, signed=False):
        return self.getrandbits(self.choice([1, 7, bits - 1, bits])) - (1 << bits - 1 if signed else 0)

    def time(self):
        return timestamp(self.randrange(1 << 41, 1 << 42))

    def uuid(self):
        return uuid.UUID(int=self.getrandbits(128))

    def scalar(self, nested=False):
        kinds = [
            lambda: None, lambda: self.random() < 0.5, self.text, lambda: symbol(self.word()), self.time,
            lambda: self.randbytes(self.choice([0, 3, 300])), self.random, lambda: float32(self.randrange(1000) / 8),
            lambda: ubyte(self.number(8)), lambda: ushort(self.number(16)), lambda: uint(self.number(32)),
            lambda: byte(self.number(8, True)), lambda: short(self.number(16, True)), lambda: int32(self.number(32, True)),
            lambda: self.number(64, True),
        ]
        if not (self.convertible and nested):
            kinds += [lambda: ulong(self.number(63)), lambda: decimal32(self.number(31)), lambda: decimal64(self.number(63)),
                      lambda: decimal128(self.randbytes(16))]
        if not self.convertible:
            kinds += [self.uuid, lambda: char(self.choice("aé語"))]
        return self.choice(kinds)()

    def value(self, depth=0, nested=False):
        kinds = [lambda: self.scalar(nested)] * 4
        if depth < 3:
            kinds += [lambda: [self.value(depth + 1, True) for _ in range(self.randrange(4))],
                      lambda: {symbol(self.word()): self.value(depth + 1, nested) for _ in range(self.randrange(4))}]
        if not (self.convertible and nested):
            kinds.append(lambda: Array(UNDESCRIBED, Data.INT, *[self.number(32, True) for _ in range(1 + self.randrange(3))]))
        return self.choice(kinds)()

    def id(self):
        return self.choice([self.text, self.uuid, lambda: ulong(self.number(64)), lambda: self.randbytes(5)])()

    def some(self, fields):
        return {name: value for name, value in fields.items() if self.random() < 0.6}

    def annotations(self):
        values = [self.value() for _ in range(self.randrange(5))]
        return {symbol("x-opt-" + self.word()): value for value in values if value is not None}  # RabbitMQ cannot deliver a null one

    def body(self):
        kind = self.choice(["data", "data", "sequence", "value"])
        if kind == "value":  # RabbitMQ takes a described value nowhere else
            return encode(kind, self.choice([self.value(), Described(symbol("example:" + self.word()), self.value())]))
        content = (lambda: self.randbytes(self.choice([0, 10, 1000]))) if kind == "data" else (lambda: [self.value()])
        return b"".join(encode(kind, content()) for _ in range(self.choice([1, 1, 3])))

    def message(self):
        header = self.some({"priority": ubyte(self.randrange(10)), "ttl": uint(3600000 + self.number(24))})
        header["durable"] = self.random() < 0.7
        properties = self.some({
            "message-id": self.id(), "to": self.text(), "subject": self.text(), "correlation-id": self.id(),
            "reply-to": self.choice([self.text(), "/queues/a%20b%2Fc", "/queues/a+b", "/queues/100%", "/exchanges/e/k"]),
            "content-type": symbol("text/" + self.word()), "content-encoding": symbol(self.word()),
            "absolute-expiry-time": self.time(), "creation-time": self.time(), "group-id": self.text(),
            "group-sequence": uint(self.number(32)), "reply-to-group-id": self.word(),
        })
        before = self.some({
            "annotations": self.annotations(), "properties": properties,
            "application-properties": {self.choice([self.word, self.text])(): self.scalar() for _ in range(self.randrange(8))},
        })
        after = self.some({"footer": self.annotations()})
        return b"".join([encode("header", header), *(encode(*s) for s in before.items()), self.body(), *(encode(*s) for s in after.items())])
