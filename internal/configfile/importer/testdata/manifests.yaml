# The topology of eu.
apiVersion: v1
kind: Secret
metadata:
  name: payments-uris
  namespace: mq
stringData:
  srcUri: amqp://mover:canary@eu.mq.svc/shop
  destUri: amqps://mover:canary@one.us.example/billing,amqps://mover:canary@two.us.example/billing
---
apiVersion: rabbitmq.com/v1beta1
kind: Shovel
metadata:
  name: payments
  namespace: mq
spec:
  name: payments
  vhost: shop
  uriSecret:
    name: payments-uris
  srcQueue: payments.out
  srcQueueArgs:
    x-max-length: 1000
  destQueue: payments.in
  destExchange: ""
  destPublishProperties:
    delivery_mode: 2
  reconnectDelay: 0
  deletionPolicy: retain
  rabbitmqClusterReference:
    name: eu
---
apiVersion: rabbitmq.com/v1beta1
kind: Federation
metadata:
  name: ap
  namespace: mq
spec:
  name: ap
  vhost: shop
  uriSecret:
    name: ap-uri
  maxHops: 2
  messageTTL: 60000
  trustUserId: true
  rabbitmqClusterReference:
    name: eu
---
apiVersion: rabbitmq.com/v1beta1
kind: Policy
metadata:
  name: orders
  namespace: mq
spec:
  name: orders
  vhost: shop
  pattern: ^orders$
  applyTo: exchanges
  priority: 1
  definition:
    federation-upstream: ap
  rabbitmqClusterReference:
    name: eu
