{{- if .Values.scaler.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "meshscale.metadata" . | nindent 2 }}
  annotations:
    networking.istio.io/exportTo: "*"
spec:
  selector: {{- include "meshscale.selector" . | nindent 4 }}
  ports:
    # Declared HTTP: on a port that Istio takes for TCP, a forged identity header would arrive intact.
    - name: http-reports
      appProtocol: http
      port: 8080
      targetPort: {{ include "meshscale.reportsPort" . }}
    {{- if .Values.agent.enabled }}
    - {name: tcp-agents, port: {{ include "meshscale.agentPort" . }}}
    {{- end }}
---
# The first replica to start puts a random key in it.
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Values.scaler.name }}-peer-key
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "meshscale.labels" . | nindent 4 }}
{{- end }}
