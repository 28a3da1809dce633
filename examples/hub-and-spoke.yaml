# yaml-language-server: $schema=wanbridge.schema.json
#
# What is published to the exchange "stock" at any site appears once at all of them, by way of the hub.
# Every link runs at the hub, so the stores need no sidecar and no login there:
#
#   wanbridge run --config hub-and-spoke.yaml --site hub
#
# If the hub cannot dial the stores, see "A hub with shops behind NAT" in docs/recipes.md.

clusters:
  hub:
    uri: amqp://bridge:${HUB_PASSWORD}@rabbit.hub.example/retail
  lyon:
    uri: amqps://bridge:${LYON_PASSWORD}@rabbit.lyon.example/store
  porto:
    uri: amqps://bridge:${PORTO_PASSWORD}@rabbit.porto.example/store
  turin:
    uri: amqps://bridge:${TURIN_PASSWORD}@rabbit.turin.example/store

links:
  - name: stock-in # stock-in_lyon_hub and so on
    from: {cluster: [lyon, porto, turin], exchange: stock, bindings: ["#"]}
    to: {cluster: hub}
    run_at: destination

  - name: stock-out # stock-out_hub_lyon and so on, each with its own buffer at the hub
    from: {cluster: hub, exchange: stock, bindings: ["#"]}
    to: {cluster: [lyon, porto, turin]}
    max_hops: 2 # a store's message has made one hop when it reaches the hub
    buffer: # a store that stays offline must not fill the hub's disk
      max_bytes: 1GiB
      dead_letter_exchange: stock.missed
