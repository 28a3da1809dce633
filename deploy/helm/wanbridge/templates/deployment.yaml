{{- $secrets := append .Values.secrets .Values.webConfigSecret | compact | uniq -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wanbridge.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # A new pod is on standby before an old one stops.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  minReadySeconds: 10
  selector:
    matchLabels:
      {{- include "wanbridge.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wanbridge.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $key, $value := pick .Values "affinity" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- with $value }}{{ dict $key . | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      {{- if not .Values.affinity }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "wanbridge.selector" . | nindent 20 }}
      {{- end }}
      containers:
        - name: wanbridge
          image: {{ printf "%s:%s" .Values.image.repository .Values.image.tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --config=/etc/wanbridge/wanbridge.yaml
            - {{ printf "--site=%s" .Values.site | quote }}
            - --listen=:9720
            - --log-format={{ .Values.logFormat }}
            - --log-level={{ .Values.logLevel }}
            {{- if eq (toString .Values.balance) "false" }}
            - --no-balance
            {{- end }}
            {{- with .Values.maxMemory }}
            - --max-memory={{ . }}
            {{- end }}
            {{- with .Values.webConfigSecret }}
            - --web-config-file=/run/secrets/{{ . }}/web.yaml
            {{- end }}
            {{- with .Values.extraArgs }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- $resources := deepCopy (default (dict) .Values.resources) }}
          {{- if not (default (dict) $resources.limits).memory }}
          {{- $_ := set $resources "requests" (merge (default (dict) $resources.requests) (dict "memory" (default "512Mi" .Values.maxMemory))) }}
          {{- end }}
          resources: {{- toYaml $resources | nindent 12 }}
          {{- range $key, $value := pick .Values "env" "envFrom" "securityContext" }}
          {{- with $value }}{{ dict $key . | toYaml | nindent 10 }}{{ end }}
          {{- end }}
          ports:
            - {name: http, containerPort: 9720}
            {{- if .Values.relay.enabled }}
            - {name: relay, containerPort: {{ .Values.relay.port }}}
            {{- end }}
          {{- if .Values.webConfigSecret }}
          # The kubelet has no login and no client certificate.
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
            failureThreshold: 30
          {{- else }}
          # Neither probe depends on a broker or the WAN.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          {{- end }}
          # Whole directories: a subPath mount would never show a change.
          volumeMounts:
            - {name: config, mountPath: /etc/wanbridge, readOnly: true}
            {{- range $i, $name := $secrets }}
            - {name: secret-{{ $i }}, mountPath: /run/secrets/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ .Values.existingConfigMap | default (include "wanbridge.name" .) | quote }}}
        {{- range $i, $name := $secrets }}
        - name: secret-{{ $i }}
          secret: {secretName: {{ $name | quote }}}
        {{- end }}
