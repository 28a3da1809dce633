{{- if eq (empty .Values.config) (empty .Values.existingConfigMap) }}
{{- fail "give either config (--set-file config=wanbridge.yaml) or existingConfigMap" }}
{{- end }}
{{- with .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wanbridge.metadata" (dict "root" $) | nindent 2 }}
data:
  {{- dict "wanbridge.yaml" (kindIs "string" . | ternary . (toYaml .)) | toYaml | nindent 2 }}
{{- end }}
