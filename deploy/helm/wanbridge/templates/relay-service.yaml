{{- if .Values.relay.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "wanbridge.metadata" (dict "root" . "suffix" "-relay") | nindent 2 }}
  {{- with .Values.relay.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.relay.type }}
  {{- with .Values.relay.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{- toYaml . | nindent 4 }}
  {{- end }}
  ports:
    - {name: relay, port: {{ .Values.relay.port }}, targetPort: relay}
  selector:
    {{- include "wanbridge.selector" . | nindent 4 }}
{{- end }}
