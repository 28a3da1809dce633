"""A Celery worker and its clients, with Celery's own queues and exchanges.

tasks.py work URI
tasks.py ping URI COUNT  pings from COUNT new clients in turn, and prints how many were answered
tasks.py add URI COUNT   runs COUNT tasks, and prints how many right results came back
"""

import sys

from celery import Celery

PATIENCE = 60  # seconds, which only a failing test spends
PING_TIMEOUT = 3  # three times Celery's own, for a busy machine


def plus(x, y):
    return x + y


def application(uri):
    app = Celery("tasks", broker=uri, backend="rpc://")
    app.task(name="add")(plus)
    return app


def work(uri):
    application(uri).worker_main(["worker", "--pool=solo", "--without-gossip", "--without-mingle", "--without-heartbeat"])


def ping(uri, count):
    # Each client binds a reply queue under a key of its own, and calls at once.
    clients = [application(uri) for _ in range(int(count))]
    print(sum(bool(client.control.ping(timeout=PING_TIMEOUT, limit=1)) for client in clients))


def add(uri, count):
    app = application(uri)
    results = [app.send_task("add", (n, n)) for n in range(int(count))]
    print(sum(result.get(timeout=PATIENCE) == 2 * n for n, result in enumerate(results)))


if __name__ == "__main__":
    {"work": work, "ping": ping, "add": add}[sys.argv[1]](*sys.argv[2:])
