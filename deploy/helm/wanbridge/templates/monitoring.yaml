{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "wanbridge.metadata" (dict "root" . "labels" .Values.podMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "wanbridge.selector" . | nindent 6 }}
  podMetricsEndpoints:
    {{- merge (dict "port" "http") .Values.podMonitor.endpoint | list | toYaml | nindent 4 }}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "wanbridge.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if .Values.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wanbridge.metadata" (dict "root" . "suffix" "-dashboard" "labels" .Values.grafanaDashboard.labels) | nindent 2 }}
data:
  {{- (.Files.Glob "files/wanbridge.json").AsConfig | nindent 2 }}
{{- end }}
