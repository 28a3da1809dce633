# Every option of the chart at once.
site: eu
config:
  clusters:
    eu:
      uri: amqp://bridge@rabbit.eu.example
      password_file: /run/secrets/rabbit-eu/password
      relay: {address: "bridge.eu.example:5680", listen: ":5680"}
    us:
      uri: amqps://bridge:${US_PASSWORD}@rabbit.us.example
  relay_tls:
    ca_file: /run/secrets/relay-tls/ca.crt
    cert_file: /run/secrets/relay-tls/tls.crt
    key_file: /run/secrets/relay-tls/tls.key
  links:
    - name: orders
      from: {cluster: eu, exchange: orders, bindings: ["#"]}
      to: {cluster: us, exchange: orders}
      buffer: {max_length: 10000000, dead_letter_exchange: overflow}
secrets: [rabbit-eu, relay-tls]
env:
  - name: US_PASSWORD
    valueFrom: {secretKeyRef: {name: rabbit-us, key: password}}
envFrom:
  - configMapRef: {name: proxy}
replicas: 3
imagePullSecrets: [{name: pull}]
balance: false
maxMemory: 1Gi
extraArgs: [--pprof]
webConfigSecret: wanbridge-web
relay:
  enabled: true
  annotations: {example.com/internal: "true"}
  loadBalancerSourceRanges: [192.0.2.0/24]
podMonitor:
  enabled: true
  labels: {release: prometheus}
  endpoint:
    scheme: https
    basicAuth:
      username: {name: wanbridge-scrape, key: username}
      password: {name: wanbridge-scrape, key: password}
prometheusRule: {enabled: true, labels: {release: prometheus}}
grafanaDashboard: {enabled: true}
podAnnotations: {example.com/team: messaging}
podLabels: {tier: messaging}
priorityClassName: high
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: messaging, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions: [{key: pool, operator: In, values: [messaging]}]
