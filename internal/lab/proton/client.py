"""Runs one request, which is JSON on standard input, and prints the messages that result."""

import base64
import json
import sys

from proton import Delivery, Handler
from proton.reactor import Container

from codec import describe
from generate import Generator


class Client(Handler):
    """Sends messages as they are and waits until all are accepted, or takes a number of them, or all before one that ends in "until"."""

    def __init__(self, request, messages):
        super().__init__()
        self.request, self.unsent, self.taken = request, messages[::-1], []
        self.left = len(messages) or request["count"]

    def on_reactor_init(self, event):
        connection = event.container.connect("amqp://" + self.request["server"], virtual_host=self.request["hostname"] or None,
                                             allowed_mechs="PLAIN" if "@" in self.request["server"] else "ANONYMOUS", reconnect=False, handler=self)
        if self.unsent:
            event.container.create_sender(connection, self.request["address"])
        else:
            event.container.create_receiver(connection, self.request["address"]).flow(self.left)

    def on_link_flow(self, event):
        while event.link.is_sender and event.link.credit and self.unsent:
            event.link.delivery(str(len(self.unsent)))
            event.link.stream(self.unsent.pop())
            event.link.advance()

    def on_delivery(self, event):
        delivery = event.delivery
        if event.link.is_receiver:
            if delivery.partial or not delivery.readable or not self.left:
                return
            self.taken.append(event.link.recv(delivery.pending))
            if self.request["until"] and self.taken[-1].endswith(self.request["until"].encode()):
                self.taken, self.left = self.taken[:-1], 1
            delivery.update(Delivery.ACCEPTED)
        elif delivery.remote_state != Delivery.ACCEPTED:
            sys.exit("a message was %s: %s" % (delivery.remote_state, delivery.remote.condition))
        delivery.settle()
        self.left -= 1
        if self.left == 0:
            event.connection.close()

    def on_link_remote_close(self, event):
        self.ended(event.link.remote_condition)

    def on_session_remote_close(self, event):
        self.ended(event.session.remote_condition)

    def on_transport_closed(self, event):
        self.ended(event.connection.remote_condition or event.transport.condition)

    def ended(self, condition):
        if self.left:
            sys.exit("ended with %d messages left: %s" % (self.left, condition))


def main():
    request = json.load(sys.stdin)
    messages = [base64.b64decode(raw) for raw in request.get("messages") or []]
    if request["action"] == "generate":
        generator = Generator(request["seed"], request["convertible"])
        messages = [generator.message() for _ in range(request["count"])]
    elif request["action"] == "transfer":
        client = Client(request, messages)
        Container(client).run()
        messages = client.taken
    json.dump([{"raw": base64.b64encode(raw).decode(), "values": describe(raw)} for raw in messages], sys.stdout)


main()
