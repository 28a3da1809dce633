# yaml-language-server: $schema=wanbridge.schema.json
#
# Send some of an exchange's messages to a broker that belongs to someone else, who grants no more
# than the right to publish.

clusters:
  eu:
    uri: amqp://bridge:${EU_PASSWORD}@rabbit.eu.example/shop
  carrier:
    uri: amqps://mq.carrier.example/customers
    auth: external # the certificate is the login
    tls: {ca_file: secrets/carrier-ca.pem, cert_file: secrets/shop.pem, key_file: secrets/shop.key}

links:
  - name: shipments
    from: {cluster: eu, exchange: orders, bindings: [order.packed]}
    to: {cluster: carrier, exchange: pickups, routing_key: shop.eu, declare: false}
    filter: headers.carrier == "acme" && properties.content_type == "application/json"
    set_headers: {x-customer: shop-eu}
    set_properties: {delivery_mode: 2}
    on_unroutable: park # if the carrier has no queue bound, keep the message
    rate_limit: {messages: 50}
