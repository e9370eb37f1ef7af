{{/* Unusual numbers, so that they are free in a pod that the scaler joins. */}}
{{- define "meshscale.reportsPort" }}9780{{ end }}
{{- define "meshscale.httpPort" }}9781{{ end }}
{{- define "meshscale.peerPort" }}9782{{ end }}
{{/* In a gateway, Envoy has the reports port and passes reports to this one on loopback. */}}
{{- define "meshscale.behindGatewayPort" }}9783{{ end }}
{{- define "meshscale.agentPort" }}9784{{ end }}

{{/* Names what lies outside the release's namespace, where other releases may put theirs. */}}
{{- define "meshscale.uniqueName" }}meshscale.{{ .Release.Namespace }}.{{ .Release.Name }}{{ end }}

{{- define "meshscale.labels" -}}
app.kubernetes.io/name: meshscale
app.kubernetes.io/instance: {{ .Values.scaler.name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "meshscale.metadata" -}}
name: {{ .Values.scaler.name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "meshscale.labels" . | nindent 2 }}
{{- end }}

{{- define "meshscale.selector" -}}
{{- if eq .Values.scaler.form "sidecar" -}}
{{ toYaml .Values.scaler.host.selector }}
{{- else -}}
app.kubernetes.io/name: meshscale
app.kubernetes.io/instance: {{ .Values.scaler.name | quote }}
{{- end }}
{{- end }}

{{- define "meshscale.agentSelector" -}}
app.kubernetes.io/name: meshscale-agent
app.kubernetes.io/instance: {{ .Values.scaler.name | quote }}
{{- end }}

{{- define "meshscale.serviceAccount" -}}
{{ ternary .Values.scaler.host.serviceAccount .Values.scaler.name (eq .Values.scaler.form "sidecar") }}
{{- end }}

{{/* The namespaces that are instrumented, watched and written to. In the last two, "" is all of them. */}}
{{- define "meshscale.scope" -}}
{{- $instrumented := ternary (list .Release.Namespace) .Values.namespaces (eq .Values.scaler.form "sidecar") }}
{{- $managed := ternary (list "") $instrumented .Values.meshWide }}
{{- $watched := $managed }}
{{- range ternary list .Values.gateways .Values.meshWide }}
  {{- $watched = append $watched .namespace }}
{{- end }}
instrumented: {{ toJson $instrumented }}
watched: {{ toJson (uniq $watched) }}
written: {{ toJson (ternary list (.Values.actIn | default $managed) .Values.recommendOnly) }}
{{- end }}

{{/* Replicas reach each other, and Prometheus and the agents reach them, outside the mesh. */}}
{{- define "meshscale.uncapturedPorts" -}}
traffic.sidecar.istio.io/excludeInboundPorts: {{ include "meshscale.httpPort" . }},{{ include "meshscale.peerPort" . }}{{ if .Values.agent.enabled }},{{ include "meshscale.agentPort" . }}{{ end }}
traffic.sidecar.istio.io/excludeOutboundPorts: "{{ include "meshscale.peerPort" . }}"
{{- end }}

{{/* The image, and how it is confined. */}}
{{- define "meshscale.image" -}}
{{- $scaler := .Values.scaler -}}
image: "{{ $scaler.image.repository }}:{{ $scaler.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ $scaler.image.pullPolicy }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "meshscale.container" -}}
{{- $scope := include "meshscale.scope" . | fromYaml }}
{{- $scaler := .Values.scaler -}}
name: meshscale
{{ include "meshscale.image" . }}
args:
  - run
  - --name={{ $scaler.name }}
  {{- if $scaler.host.isGateway }}
  - --reports-address=127.0.0.1:{{ include "meshscale.behindGatewayPort" . }}
  {{- else }}
  - --reports-address={{ $scaler.bindAddress }}:{{ include "meshscale.reportsPort" . }}
  {{- end }}
  - --http-address={{ $scaler.bindAddress }}:{{ include "meshscale.httpPort" . }}
  {{- if .Values.agent.enabled }}
  - --agent-address={{ $scaler.bindAddress }}:{{ include "meshscale.agentPort" . }}
  {{- end }}
  - --peer-ip=$(POD_IP)
  - --peer-port={{ include "meshscale.peerPort" . }}
  - --trust-domain={{ .Values.istio.trustDomain }}
  - --log-format={{ $scaler.logFormat }}
  {{- range compact $scope.watched }}
  - --namespace={{ . }}
  {{- end }}
  {{- range compact $scope.written }}
  - --act-in={{ . }}
  {{- end }}
  {{- range .Values.gateways }}
  - --gateway={{ .namespace }}/{{ .name }}
  {{- end }}
  {{- if .Values.recommendOnly }}
  - --recommend-only
  {{- end }}
  {{- if .Values.trustUnauthenticatedReports }}
  - --trust-unauthenticated-reports
  {{- end }}
  {{- range $scaler.extraArgs }}
  - {{ quote . }}
  {{- end }}
env:
  - name: POD_IP
    valueFrom: {fieldRef: {fieldPath: status.podIP}}
ports:
  - {name: meshscale-in, containerPort: {{ include "meshscale.reportsPort" . }}}
  - {name: meshscale-http, containerPort: {{ include "meshscale.httpPort" . }}}
  - {name: meshscale-peer, containerPort: {{ include "meshscale.peerPort" . }}}
resources: {{ toJson $scaler.resources }}
{{- end }}
