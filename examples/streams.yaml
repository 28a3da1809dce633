# yaml-language-server: $schema=wanbridge.schema.json
#
# Mirror streams to another site, each message exactly once. Both clusters need the rabbitmq_stream
# plugin, whose standard port is dialled on the hosts of uri unless stream_uri says otherwise.
#
#   wanbridge run --config streams.yaml --site eu

clusters:
  eu:
    uri: amqp://bridge:${EU_PASSWORD}@rabbit.eu.example/shop
  us:
    uri: amqps://bridge:${US_PASSWORD}@rabbit.us.example/shop
    stream_uri: rabbitmq-stream+tls://streams.us.example:5551/shop # a load balancer will do

links:
  # All that the source still holds, and then each new message.
  - name: audit
    from: {cluster: eu, stream: audit}
    to:
      cluster: us
      stream: audit
      retention: {max_age: 720h, max_bytes: 200GiB} # used only if the stream is missing

  # A link for each partition. Consumers at us can filter by region, as those at eu do.
  - name: invoices
    from: {cluster: eu, super_stream: invoices}
    to:
      cluster: us
      super_stream: invoices
      filter_value: region # the application property that publishers take the filter value from
      retention: {max_age: 168h}

  # New messages only, into a queue, at least once.
  - name: alerts
    from: {cluster: eu, stream: audit, start: next}
    to: {cluster: us, queue: audit.alerts}
    filter: headers.severity == "high"
    set_properties: {delivery_mode: 2} # stream clients rarely mark a message as durable
