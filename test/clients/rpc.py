"""A server and its callers, written as RabbitMQ's tutorial writes them. They know nothing of wanbridge.

rpc.py serve URI QUEUE [EXCHANGE]       answers each request with its body in capitals
rpc.py call URI EXCHANGE KEY HOW COUNT  makes COUNT calls at once, and prints how many got their own answer
"""

import sys
import time
import uuid

import pika

PATIENCE = 60  # seconds, which only a failing test spends
DIRECT = "amq.rabbitmq.reply-to"


def serve(connection, queue, exchange=None):
    def answer(channel, method, properties, body):
        reply = pika.BasicProperties(correlation_id=properties.correlation_id)
        channel.basic_publish("", properties.reply_to, body.upper(), reply)
        channel.basic_ack(method.delivery_tag)

    channel = connection.channel()
    if exchange:
        channel.queue_bind(queue, exchange, "#")
    channel.basic_consume(queue, answer)
    channel.start_consuming()


def call(connection, exchange, key, how, count):
    """Gives each call an address of its own: a temporary queue, or a channel with direct reply-to."""
    wanted, answered, callers = {}, [], []

    def on_reply(_channel, method, properties, body):
        if wanted.pop((method.consumer_tag, properties.correlation_id)) == body:
            answered.append(body)

    shared = connection.channel()
    for _ in range(int(count)):
        if how == "direct":
            channel, address = connection.channel(), DIRECT
        else:
            channel, address = shared, shared.queue_declare("", exclusive=True).method.queue
        callers.append((channel, address, channel.basic_consume(address, on_reply, auto_ack=True)))
    for number, (channel, address, tag) in enumerate(callers):
        correlation_id, body = str(uuid.uuid4()), b"call %d" % number
        wanted[tag, correlation_id] = body.upper()
        channel.basic_publish(exchange, key, body, pika.BasicProperties(reply_to=address, correlation_id=correlation_id))
    deadline = time.monotonic() + PATIENCE
    while wanted and time.monotonic() < deadline:
        connection.process_data_events(time_limit=0.1)
    print(len(answered))


if __name__ == "__main__":
    command, uri, *arguments = sys.argv[1:]
    with pika.BlockingConnection(pika.URLParameters(uri)) as opened:
        {"serve": serve, "call": call}[command](opened, *arguments)
