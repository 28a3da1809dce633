"""A namespace of Azure Service Bus, Standard tier, as Microsoft documents it. It has the queues "in" and "out".

It follows the AMQP 1.0 protocol guide, the table of quotas and the page on AMQP errors. Where those name no
error condition, it takes the one that fits from Microsoft's client libraries. It asks for no login.

Each line of standard input is JSON that changes settings, and is answered by a line with the state of the queues.
"""

import json
import select
import sys
import time
import uuid

from proton import Condition, Delivery, Handler, symbol, timestamp, uint
from proton.reactor import Container

from codec import FIELDS, encode, members, sections

MAX_MESSAGE, MAX_FRAME, MAX_HEADER, MAX_PROPERTY, MAX_ID = 256 << 10, 256 << 10, 64 << 10, 32 << 10, 128
MAX_DELIVERIES = 10
CREDIT = 1000
TICK = 0.02


class Stored:
    def __init__(self, raw, number):
        self.raw, self.number, self.enqueued = raw, number, time.time()
        self.count, self.locked_until, self.delivery = 0, 0, None

    def encoded(self, token):
        """Returns the message with what the service adds to a delivery."""
        header, annotations, rest = {}, {}, b""
        for name, raw, data in sections(self.raw):
            if name == "header":
                header = dict(zip(FIELDS[name], data.get_object()))
            elif name == "annotations":
                annotations = data.get_object()
            elif name != "delivery-annotations":
                rest += raw
        header.update({"first-acquirer": None, "delivery-count": uint(self.count)})
        annotations.update({
            symbol("x-opt-sequence-number"): self.number,
            symbol("x-opt-enqueued-time"): timestamp(self.enqueued * 1000),
            symbol("x-opt-locked-until"): timestamp(self.locked_until * 1000),
        })
        lock = {symbol("x-opt-lock-token"): token}
        return encode("header", header) + encode("delivery-annotations", lock) + encode("annotations", annotations) + rest


def broken_quota(raw):
    """Returns the error for a message that can never be stored."""
    if len(raw) > MAX_MESSAGE:
        return Condition("amqp:link:message-size-exceeded", "The message is larger than %d bytes." % MAX_MESSAGE)
    header = 0
    for name, section, data in sections(raw):
        if name not in ("data", "sequence", "value"):
            header += len(section)
        if name == "properties" and len("".join(members(data)[:1]).removeprefix("string ")) > MAX_ID:
            return Condition("com.microsoft:argument-out-of-range", "The message id is longer than %d characters." % MAX_ID)
        if name == "application-properties" and any(isinstance(v, (str, bytes)) and len(v) > MAX_PROPERTY for v in data.get_object().values()):
            return Condition("amqp:link:message-size-exceeded", "A property is larger than %d bytes." % MAX_PROPERTY)
    if header > MAX_HEADER:
        return Condition("amqp:link:message-size-exceeded", "The header is larger than %d bytes." % MAX_HEADER)
    return None


class ServiceBus(Handler):
    def __init__(self, address):
        super().__init__()
        self.address, self.queues, self.dead, self.links, self.numbered = address, {"in": [], "out": []}, [], [], 0
        self.settings = {"lock": 60, "link_idle": 600, "capacity": 1 << 30, "busy": False, "disabled": False, "unlock_on_loss": False}
        self.counts = {"refused": 0, "expired": 0, "idled": 0}

    def on_reactor_init(self, event):
        event.container.listen(self.address)
        event.container.schedule(TICK, self)

    def on_connection_bound(self, event):
        event.transport.max_frame_size = MAX_FRAME
        event.transport.sasl().allowed_mechs("ANONYMOUS")

    def on_connection_remote_open(self, event):
        event.connection.container = uuid.uuid4().hex + "_G1"
        event.connection.open()

    def on_session_remote_open(self, event):
        event.session.open()

    def on_link_remote_open(self, event):
        link = event.link
        link.entity = (link.remote_source if link.is_sender else link.remote_target).address
        if link.entity not in self.queues:
            link.condition = Condition("amqp:not-found", "The messaging entity '%s' could not be found." % link.entity)
        elif self.settings["disabled"]:
            link.condition = self.passing_fault(link)
        if link.condition:
            link.source.type = link.target.type = link.source.UNSPECIFIED
            link.open()
            link.close()
            return
        link.source.copy(link.remote_source)
        link.target.copy(link.remote_target)
        link.snd_settle_mode, link.rcv_settle_mode = link.remote_snd_settle_mode, link.remote_rcv_settle_mode
        link.max_message_size, link.used = MAX_MESSAGE, time.time()
        link.open()
        self.links.append(link)
        if link.is_receiver:
            link.flow(CREDIT)

    def passing_fault(self, link):
        if self.settings["disabled"]:
            return Condition("com.microsoft:entity-disabled", "Messaging entity '%s' is currently disabled." % link.entity)
        if self.settings["busy"]:
            return Condition("com.microsoft:server-busy", "The request was terminated because the entity is being throttled.")
        if len(self.queues[link.entity]) >= self.settings["capacity"]:
            return Condition("amqp:resource-limit-exceeded", "The maximum entity size has been reached or exceeded.")
        return None

    def on_delivery(self, event):
        link, delivery = event.link, event.delivery
        if link not in self.links:
            return
        link.used = time.time()
        if link.is_sender:
            self.on_outcome(link, delivery)
        elif delivery.readable and not delivery.partial:
            raw = link.recv(delivery.pending)
            refusal = self.passing_fault(link) or broken_quota(raw)
            if refusal:
                self.counts["refused"] += 1
                delivery.local.condition = refusal
            else:
                self.numbered += 1
                self.queues[link.entity].append(Stored(raw, self.numbered))
            delivery.update(Delivery.REJECTED if refusal else Delivery.ACCEPTED)
            delivery.settle()
            link.flow(1)

    def on_outcome(self, link, delivery):
        if not delivery.remote_state:
            return
        stored, queue, error = delivery.stored, self.queues[link.entity], delivery.remote.condition
        if stored.delivery != delivery:
            delivery.local.condition = Condition("com.microsoft:message-lock-lost", "The lock supplied is invalid.")
            delivery.update(Delivery.REJECTED)
        elif delivery.remote_state == Delivery.ACCEPTED:
            queue.remove(stored)
            delivery.update(Delivery.ACCEPTED)
        else:
            self.unlock(queue, stored, dead=bool(error) and error.name == "com.microsoft:dead-letter")
        delivery.settle()

    def unlock(self, queue, stored, counted=True, dead=False):
        stored.locked_until, stored.delivery, stored.count = 0, None, stored.count + counted
        if dead or stored.count >= MAX_DELIVERIES:
            queue.remove(stored)
            self.dead.append(stored)

    def on_link_flow(self, event):
        if event.link.is_sender and event.link in self.links:
            event.link.used = time.time()
            self.deliver(event.link)

    def deliver(self, link):
        for stored in self.queues[link.entity]:
            if link.credit <= 0:
                break
            if not stored.locked_until:
                token = uuid.uuid4()
                stored.locked_until, stored.delivery = time.time() + self.settings["lock"], link.delivery(token.hex[:16])
                stored.delivery.stored, link.used = stored, time.time()
                link.stream(stored.encoded(token))
                link.advance()
        if link.drain_mode:
            link.drained()

    def forget(self, links):
        """Microsoft says that the locks of a lost link go uncounted. Users report that they last until they expire."""
        for link in links:
            self.links.remove(link)
            queue = self.queues[link.entity]
            for stored in [s for s in queue if self.settings["unlock_on_loss"] and s.delivery and s.delivery.link == link]:
                self.unlock(queue, stored, counted=False)

    def on_link_remote_close(self, event):
        self.forget([link for link in self.links if link == event.link])
        event.link.close()

    def on_session_remote_close(self, event):
        self.forget([link for link in self.links if link.session == event.session])
        event.session.close()

    def on_connection_remote_close(self, event):
        self.on_transport_closed(event)
        event.connection.close()

    def on_transport_closed(self, event):
        self.forget([link for link in self.links if link.connection == event.connection])

    def on_timer_task(self, event):
        now = time.time()
        for queue in self.queues.values():
            for stored in [s for s in queue if 0 < s.locked_until < now]:
                self.counts["expired"] += 1
                self.unlock(queue, stored)
        for link in list(self.links):
            if now - link.used > self.settings["link_idle"]:
                self.counts["idled"] += 1
                self.forget([link])
                link.condition = Condition("amqp:link:detach-forced", "The link is force detached by the broker. Detach origin: IdleTimerExpired.")
                link.close()
            elif link.is_sender:
                self.deliver(link)
        if select.select([sys.stdin], [], [], 0)[0]:
            self.settings.update(json.loads(sys.stdin.readline()))
            depths = {name: len(queue) for name, queue in self.queues.items()}
            print(json.dumps({**depths, **self.counts, "dead": len(self.dead)}), flush=True)
        event.container.schedule(TICK, self)


Container(ServiceBus(sys.argv[1])).run()
