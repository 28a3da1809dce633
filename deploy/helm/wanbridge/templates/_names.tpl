{{/* The name always holds "wanbridge": the alert for a missing sidecar looks for it in the job's name. */}}
{{- define "wanbridge.name" -}}
{{- $name := .Release.Name | trunc 43 | trimSuffix "-" }}
{{- contains "wanbridge" $name | ternary $name (printf "%s-wanbridge" $name) }}
{{- end }}

{{- define "wanbridge.selector" -}}
app.kubernetes.io/name: wanbridge
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* An object's metadata. It takes the root, and optionally a suffix for the name and more labels. */}}
{{- define "wanbridge.metadata" -}}
name: {{ include "wanbridge.name" .root }}{{ .suffix }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "wanbridge.selector" .root | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  helm.sh/chart: {{ .root.Chart.Name }}-{{ .root.Chart.Version | replace "+" "_" }}
  {{- with .labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}
