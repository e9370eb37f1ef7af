{{- $monitoring := .Values.monitoring }}
{{- if and .Values.scaler.enabled $monitoring.prometheusOperator }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "meshscale.metadata" . | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "meshscale.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: meshscale-http
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "meshscale.metadata" . | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if and .Values.scaler.enabled $monitoring.grafana }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "meshscale.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  meshscale.json: {{ .Files.Get "files/grafana.json" | quote }}
{{- end }}
