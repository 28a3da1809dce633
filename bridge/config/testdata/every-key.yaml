# Uses every key at least once. The tests of the schema, the manual and check --expand rely on that.
clusters:
  eu:
    uri: ["amqps://a.example/shop", "amqps://b.example/shop"]
    username: bridge
    password: ${P}
    tls: {ca_file: ca.pem, cert_file: eu.pem, key_file: eu.key, server_name: mq.example, insecure_skip_verify: false}
    heartbeat: 5s
    tcp: {send_buffer: 4MiB, receive_buffer: 4194304, congestion: system}
    proxy: {url: "https://proxy.example:3128", username: me, password_file: proxy-password, tls: {ca_file: ca.pem}}
    reports: false
    events_vhost: false
    stream_uri: rabbitmq-stream+tls://a.example:6551
    management: {url: "https://a.example:15671", token_file: token}
    local: {uri: "amqps://localhost", auth: external}
  us:
    uri: amqp://us.example
    username_file: user
    password_file: password
    management: http://us.example:15672
    events_vhost: /
    relay: {address: "bridge.example:5680", listen: ":5680", allow: [eu], max_connections: 8, resume_timeout: 90s}
  bus: {protocol: amqp10, uri: "amqps://bus.example", hostname: tenant}
relay_tls: {ca_file: ca.pem, cert_file: site.pem, key_file: site.key}
defaults:
  reconnect_delay: 1500ms
links:
  - name: exchange
    from:
      cluster: eu
      exchange: "yes"
      bindings: ["#", "", follow, 007, {key: k, arguments: {x-match: any, n: 1, f: 2.0, "<<": [true, null, {a: "1"}]}}]
      consumer_arguments: {x-priority: -1}
    to: {cluster: us, vhost: "$${literal}", exchange: b, routing_key: "", declare: false}
    run_at: destination
    ack_mode: on-publish
    prefetch: 500
    max_prefetch: 600
    max_inflight_bytes: 1 MB
    max_hops: 2
    on_unroutable: hold
    on_cycle: park
    on_retry: forward
    on_refused: reject
    expiration: keep
    stall_timeout: 2m
    max_lag: 1h
    buffer: {queue_type: classic, message_ttl: 7d, max_length: 1000, max_bytes: 1GiB, overflow: reject-publish-dlx, dead_letter_exchange: ""}
    rate_limit: {messages: 0.5, bytes: 1001}
    lanes: 4
    lane_header: tenant
    ordered: false
    filter: |
      headers.a == "b: #c"
    on_filtered: park
    set_headers: {authorization: "Bearer ${P}"}
    set_properties:
      content_type: a
      content_encoding: b
      delivery_mode: 2
      priority: 0
      correlation_id: c
      reply_to: d
      expiration: 60000
      message_id: e
      timestamp: "2026-01-31T08:00:00Z"
      type: f
      user_id: g
      app_id: h
    trust_user_id: true
    forwarded_at: true
    audit: all
    draining: true
  - name: queue
    from: {cluster: eu, queue: a, auto_delete: allow, declare: true, arguments: {x-queue-type: quorum}}
    to: {cluster: [us], keep_exchange: true, mandatory: false}
    prefetch: auto
    replies: true
    reply_timeout: 1h
  - name: exchanges
    between: [eu, us]
    from: {exchange_pattern: ^a\., except: [b$, c$], bindings: follow}
  - name: queues
    from: {cluster: us, queue_pattern: ^jobs}
    to: {cluster: eu, arguments: {x-max-length: 5}}
    on_demand: true
  - name: stream
    renamed_from: log
    consumer_offsets: [billing, ^audit-]
    from: {cluster: eu, stream: s, start: "2026-01-31T08:00:00Z", end: "2026-01-31T09:00:00Z", accept_recreated: [a1b2]}
    to: {cluster: us, retention: {max_age: 30d, max_bytes: 20GB, max_segment_bytes: 100MB}, filter_value: region}
  - name: super
    from: {cluster: eu, super_stream: t, start: 1500, end: 2000}
    to: {cluster: us}
  - name: address
    from: {cluster: bus, address: receipts, capabilities: [queue]}
    to: {cluster: eu, queue: receipts, protocol: amqp10}
definitions:
  - name: shop
    from: {cluster: eu, vhost: shop}
    to: {cluster: us, vhost: copy}
    kinds: [exchanges, queues, bindings, policies, vhosts]
    except: ['^tmp\.']
    queue_type: quorum
