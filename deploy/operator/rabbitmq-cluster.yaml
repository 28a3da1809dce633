# A sidecar in every pod of a cluster-operator RabbitmqCluster. Each link is active in one of them.
#
# A pod is out of service while any of its containers is unready or restarting, and that takes its broker
# with it. So the sidecar has no probes, stays up on a bad config, and needs nothing that may be missing.
apiVersion: rabbitmq.com/v1beta1
kind: RabbitmqCluster
metadata:
  name: rabbit
spec:
  replicas: 3
  rabbitmq:
    # Each site needs its own. The operator's default is metadata.name, which every restart sets again.
    additionalConfig: |
      cluster_name = eu
  override:
    statefulSet:
      spec:
        template:
          spec:
            containers:
              # The override sets the order of the containers, and the broker must stay first.
              - name: rabbitmq
              - name: wanbridge
                image: wanbridge # yours, built from deploy/Dockerfile
                args:
                  - run
                  - --config=/etc/wanbridge/wanbridge.yaml
                  - --site=eu
                  - --listen=:9720
                  - --log-format=json
                  - --max-memory=256MiB
                  - --wait-for-config
                ports:
                  - {name: wanbridge, containerPort: 9720}
                resources:
                  requests: {cpu: 100m, memory: 256Mi} # as --max-memory
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
                  readOnlyRootFilesystem: true
                  runAsNonRoot: true
                  seccompProfile: {type: RuntimeDefault}
                volumeMounts:
                  - {name: wanbridge-config, mountPath: /etc/wanbridge, readOnly: true}
                  - {name: wanbridge-eu, mountPath: /run/secrets/eu, readOnly: true}
                  - {name: wanbridge-us, mountPath: /run/secrets/us, readOnly: true}
            volumes:
              - name: wanbridge-config
                configMap: {name: wanbridge, optional: true}
              - name: wanbridge-eu
                secret:
                  # The operator makes it, as <metadata.name>-default-user. With a secretBackend it
                  # makes none: name your own Secret here.
                  secretName: rabbit-default-user
                  optional: true
                  items:
                    - {key: username, path: username}
                    - {key: password, path: password}
              - name: wanbridge-us
                secret: {secretName: wanbridge-us, optional: true}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: wanbridge
data:
  wanbridge.yaml: |
    clusters:
      eu:
        uri: amqp://localhost
        username_file: /run/secrets/eu/username
        password_file: /run/secrets/eu/password
      us:
        uri: amqps://bridge@rabbit.us.example
        password_file: /run/secrets/us/password
    links:
      - name: payments
        from: {cluster: eu, queue: payments.out}
        to: {cluster: us, queue: payments.in}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: wanbridge
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rabbit}
  podMetricsEndpoints:
    - port: wanbridge
