# yaml-language-server: $schema=wanbridge.schema.json
#
# Move a queue's messages to another site, as Shovel does. Each message leaves payments.out only
# once the other site has confirmed it.
#
#   wanbridge run --config queue-move.yaml --site eu

clusters:
  eu:
    uri: amqp://bridge:${EU_PASSWORD}@rabbit.eu.example/shop
  us:
    uri: amqps://bridge:${US_PASSWORD}@rabbit.us.example/shop

links:
  - name: payments
    from: {cluster: eu, queue: payments.out}
    to:
      cluster: us
      queue: payments.in
      arguments: {x-queue-type: quorum} # used only if the queue is missing
