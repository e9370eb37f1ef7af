{{- $scaler := .Values.scaler }}
{{- if and $scaler.enabled (eq $scaler.form "deployment") }}
{{- $selector := include "meshscale.selector" . | fromYaml | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "meshscale.metadata" . | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "meshscale.metadata" . | nindent 2 }}
  annotations:
    meshscale.dev/mode: "off"
spec:
  replicas: {{ $scaler.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{ $selector }}
  template:
    metadata:
      labels: {{- include "meshscale.labels" . | nindent 8 }}
        sidecar.istio.io/inject: "true"
        istio.io/dataplane-mode: none
        {{- with $scaler.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{- include "meshscale.uncapturedPorts" . | nindent 8 }}
        proxy.istio.io/config: '{"proxyHeaders":{"forwardedClientCert":"SANITIZE_SET"}}'
        # The sidecar must outlive the scaler, which needs it to hand the Lease over.
        sidecar.istio.io/nativeSidecar: "true"
        kubectl.kubernetes.io/default-container: meshscale
        {{- with $scaler.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $scaler.name | quote }}
      imagePullSecrets: {{ toJson $scaler.image.pullSecrets }}
      nodeSelector: {{ toJson $scaler.nodeSelector }}
      tolerations: {{ toJson $scaler.tolerations }}
      {{- with $scaler.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $selector }}
      containers:
        - {{- include "meshscale.container" . | nindent 10 }}
          readinessProbe:
            httpGet: {path: /readyz, port: meshscale-http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: meshscale-http}
            timeoutSeconds: 5
          # Reports keep coming until every node has seen the pod leave the Service.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "meshscale.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ $selector }}
{{- if not .Values.trustUnauthenticatedReports }}
---
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata: {{- include "meshscale.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{ $selector }}
  mtls: {mode: STRICT}
{{- end }}
{{- if $scaler.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "meshscale.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ $selector }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ include "meshscale.reportsPort" . }}}]
    - ports: [{port: {{ include "meshscale.peerPort" . }}}]
      from: [{podSelector: {matchLabels: {{ $selector }}}}]
    {{- if .Values.agent.enabled }}
    - ports: [{port: {{ include "meshscale.agentPort" . }}}]
      from: [{podSelector: {matchLabels: {{ include "meshscale.agentSelector" . | fromYaml | toJson }}}}]
    {{- end }}
    {{- with $scaler.networkPolicy.httpFrom }}
    # 15020 and 15090 are the sidecar's own metrics.
    - ports: [{port: {{ include "meshscale.httpPort" $ }}}, {port: 15020}, {port: 15090}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
