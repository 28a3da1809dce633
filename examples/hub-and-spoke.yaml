# yaml-language-server: $schema=wanbridge.schema.json
#
# Prices go from the hub to every store, and sales come back. The stores accept no connections, so
# every link runs at a store, and a store needs only its own password and its login at the hub:
#
#   wanbridge run --config hub-and-spoke.yaml --site lyon

clusters:
  hub:
    uri: # tried in turn
      - amqps://rabbit-1.hub.example/retail
      - amqps://rabbit-2.hub.example/retail
    username: ${HUB_USER} # each store has its own
    password: ${HUB_PASSWORD}
  lyon:
    uri: amqp://bridge:${LYON_PASSWORD}@rabbit.lyon.example/store
  porto:
    uri: amqp://bridge:${PORTO_PASSWORD}@rabbit.porto.example/store
  turin:
    uri: amqp://bridge:${TURIN_PASSWORD}@rabbit.turin.example/store

links:
  - name: prices # prices_hub_lyon and so on, each with its own buffer at the hub
    from: {cluster: hub, exchange: prices, bindings: ["#"]}
    to: {cluster: [lyon, porto, turin]}
    run_at: destination
    buffer: # a store that stays offline must not fill the hub's disk
      max_bytes: 1GiB
      dead_letter_exchange: prices.missed

  - name: sales
    from: {cluster: [lyon, porto, turin], queue: sales.out}
    to: {cluster: hub, exchange: sales, routing_key: sale.completed}
