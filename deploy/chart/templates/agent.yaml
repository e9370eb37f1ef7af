{{- $agent := .Values.agent }}
{{- $scaler := .Values.scaler }}
{{- if $agent.enabled }}
# It is bound to no role: its token only proves its node to the scaler.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $scaler.name }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "meshscale.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $scaler.name }}-agent
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "meshscale.labels" . | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: {{- include "meshscale.agentSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "meshscale.agentSelector" . | nindent 8 }}
        sidecar.istio.io/inject: "false"
        istio.io/dataplane-mode: none
    spec:
      serviceAccountName: {{ $scaler.name }}-agent
      imagePullSecrets: {{ toJson $scaler.image.pullSecrets }}
      nodeSelector: {{ toJson $agent.nodeSelector }}
      tolerations: {{ toJson $agent.tolerations }}
      {{- with $agent.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: agent
          {{- include "meshscale.image" . | nindent 10 }}
          args:
            - agent
            # The kubelet sets this variable for each Service, so the agent needs no DNS.
            - --scaler-ip=$({{ $scaler.name | upper | replace "-" "_" }}_SERVICE_HOST)
            - --scaler-port={{ include "meshscale.agentPort" . }}
            - --token-file=/identity/token
            - --cgroup-root=/cgroup
            - --log-format={{ $scaler.logFormat }}
          resources: {{ toJson $agent.resources }}
          volumeMounts:
            - {name: identity, mountPath: /identity, readOnly: true}
            - {name: cgroup, mountPath: /cgroup, readOnly: true, recursiveReadOnly: IfPossible}
      volumes:
        - name: identity
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: meshscale.dev/agent, expirationSeconds: 600}
        - name: cgroup
          hostPath: {path: /sys/fs/cgroup, type: Directory}
{{- end }}
