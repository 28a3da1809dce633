# yaml-language-server: $schema=wanbridge.schema.json
#
# What is published to the exchange "orders" at either site appears once at both. The loop guard stops
# the echoes. Both sidecars read this file:
#
#   wanbridge run --config active-active.yaml --site eu
#   wanbridge run --config active-active.yaml --site us

clusters:
  eu:
    uri: amqps://bridge:${EU_PASSWORD}@rabbit.eu.example/shop
    local: {uri: "amqp://localhost"} # how eu's own sidecar reaches it; the login and vhost stay
  us:
    uri: amqps://bridge:${US_PASSWORD}@rabbit.us.example/shop
    local: {uri: "amqp://localhost"}

links:
  - name: orders # becomes orders_eu_us and orders_us_eu
    between: [eu, us]
    from: {exchange: orders, bindings: ["order.#"]}
