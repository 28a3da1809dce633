# yaml-language-server: $schema=wanbridge.schema.json
#
# A narrow line: the sidecars compress what crosses it, inside mutual TLS. The brokers need no port
# open to the WAN; us serves its relay, and eu dials it.

clusters:
  eu:
    uri: amqp://bridge@rabbit.eu.example/telemetry
    password_file: secrets/eu-password # relative to this file, and read at each dial
  us:
    uri: amqp://bridge@rabbit.us.example/telemetry
    password_file: secrets/us-password
    relay:
      address: bridge.us.example:5680
      listen: ":5680"
      allow: [bridge.eu.example]

relay_tls: # each site has its own certificate at these paths
  ca_file: secrets/ca.pem
  cert_file: secrets/site.pem
  key_file: secrets/site.key

links:
  - name: readings
    from: {cluster: eu, queue: readings}
    to: {cluster: us}
    rate_limit: {bytes: 10MB} # of payload, before compression
