# The cluster in the config that this release runs beside. If empty, it runs every link.
site: ""

# The config file, as a map or as text: --set-file config=wanbridge.yaml
# Running pods reload it, so a change restarts only the links that changed.
config:
# In place of config: a ConfigMap of your own with the key wanbridge.yaml.
existingConfigMap: ""

# Existing Secrets. Each key becomes the file /run/secrets/<secret>/<key>, which the config can name
# as a password_file, cert_file and so on. A changed Secret needs no restart.
secrets: []

# For ${VAR} in the config. Read only when a pod starts.
env: []
envFrom: []

# Each link is active in one replica and on standby in the others.
replicas: 2
# The replicas share the links evenly. With false, the first to start runs them all.
balance: true

# There is no published image. Build deploy/Dockerfile and push it where the cluster can pull it.
image:
  repository: wanbridge
  tag: latest
  pullPolicy: IfNotPresent
imagePullSecrets: []

logFormat: json
logLevel: info
extraArgs: []

# An existing Secret whose key web.yaml is a web config file, for TLS and basic authentication.
# It is mounted like the others. Give podMonitor.endpoint the matching scheme, tlsConfig and basicAuth.
webConfigSecret: ""

# The Service through which other sites reach this site's relay.
relay:
  enabled: false
  port: 5680 # as in the cluster's relay.listen
  type: LoadBalancer
  annotations: {}
  loadBalancerSourceRanges: []

podMonitor:
  enabled: false
  labels: {}
  endpoint:
    interval: 15s

# The alerts and the dashboard cover every sidecar that a Prometheus scrapes: enable them in one release of those.
prometheusRule:
  enabled: false
  labels: {}
grafanaDashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Applies when there is more than one replica.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# Passed as --max-memory, such as 1Gi. If empty, the sidecar stays within 512Mi, or within a lower limit in resources.
maxMemory: ""

# Unless memory is set here, each pod requests maxMemory. A standby needs as much as the active replica,
# since it may take over every link.
resources:
  requests:
    cpu: 100m

# These meet the "restricted" Pod Security Standard.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
priorityClassName: ""
# For a line that loses packets, choose nodes that allow BBR. A pod cannot allow it, so run this on the nodes:
#   modprobe tcp_bbr && sysctl -w net.ipv4.tcp_allowed_congestion_control="reno cubic bbr"
nodeSelector: {}
tolerations: []
# If empty, replicas prefer different nodes.
affinity: {}
