# yaml-language-server: $schema=../../../examples/wanbridge.schema.json
# Both sidecars read this file, and reload it when it is saved.
clusters:
  eu:
    uri: amqp://bridge:${BRIDGE_PASSWORD}@rabbit-eu
  us:
    uri: amqp://bridge:${BRIDGE_PASSWORD}@rabbit-us

links:
  # What is published to amq.topic at either site reaches the other, once.
  - name: events
    between: [eu, us]
    from: {exchange: amq.topic, bindings: ["#"]}
    to: {exchange: amq.topic}

  # What is put in payments.out at eu moves to payments.in at us.
  - name: payments
    from: {cluster: eu, queue: payments.out, declare: true}
    to: {cluster: us, queue: payments.in}
