# yaml-language-server: $schema=wanbridge.schema.json
#
# What a federation policy does, between three sites. Both links read the management API.

clusters:
  eu:
    uri: amqps://bridge:${EU_PASSWORD}@rabbit.eu.example/shop
    management: https://rabbit.eu.example:15671
  us:
    uri: amqps://bridge:${US_PASSWORD}@rabbit.us.example/shop
    management: https://rabbit.us.example:15671
  ap:
    uri: amqps://bridge:${AP_PASSWORD}@rabbit.ap.example/shop
    management: # with a login of its own
      url: https://rabbit.ap.example:15671
      username: observer
      password: ${AP_OBSERVER_PASSWORD}

links:
  # Every exchange named events.*, now or later. Only what a site has bindings for crosses to it.
  - name: events
    between: [eu, us, ap]
    from:
      exchange_pattern: ^events\.
      except: \.debug$
      bindings: follow

  # Jobs stay where they were published, unless another site's workers are idle.
  - name: jobs
    between: [eu, us, ap]
    from: {queue: jobs}
    on_demand: true
