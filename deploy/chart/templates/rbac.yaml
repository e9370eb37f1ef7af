{{- /* Takes root, namespace and the name of the rules. With no namespace, the rules hold in all. */}}
{{- define "meshscale.grant" }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- range list $kind (print $kind "Binding") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: {{ include "meshscale.uniqueName" $.root }}.{{ $.name }}
  {{- with $.namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "meshscale.labels" $.root | nindent 4 }}
{{- if eq . $kind }}
rules: {{- include (print "meshscale.rules." $.name) $ | trim | nindent 2 }}
{{- else }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ include "meshscale.uniqueName" $.root }}.{{ $.name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "meshscale.serviceAccount" $.root | quote }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "meshscale.rules.read" }}
- {apiGroups: [""], resources: [namespaces], verbs: {{ ternary "[list, watch]" "[get]" (empty .namespace) }}}
- {apiGroups: [""], resources: [pods, services, limitranges, replicationcontrollers], verbs: [list, watch]}
- {apiGroups: [""], resources: [replicationcontrollers/scale], verbs: [get]}
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [autoscaling.internal.knative.dev], resources: [podautoscalers], verbs: [list, watch]}
- {apiGroups: [keda.sh], resources: [scaledobjects], verbs: [list, watch]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
{{- range .root.Values.customKinds }}
- {apiGroups: [{{ .group }}], resources: [{{ .resource }}], verbs: [list, watch]}
- {apiGroups: [{{ .group }}], resources: [{{ .resource }}/scale], verbs: [get]}
{{- end }}
{{- end }}

{{- define "meshscale.rules.write" }}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [""], resources: [replicationcontrollers/scale], verbs: [update]}
- {apiGroups: [apps], resources: [deployments/scale, replicasets/scale, statefulsets/scale], verbs: [get, update]}
{{- if .root.Values.agent.enabled }}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
{{- end }}
{{- range .root.Values.customKinds }}
- {apiGroups: [{{ .group }}], resources: [{{ .resource }}/scale], verbs: [update]}
{{- end }}
{{- end }}

{{- define "meshscale.rules.agents" }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
{{- end }}

{{- /* RBAC cannot limit `create` by name. */}}
{{- define "meshscale.rules.state" }}
{{- $name := .root.Values.scaler.name }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, update], resourceNames: [{{ quote $name }}]}
- {apiGroups: [""], resources: [secrets], verbs: [get, update], resourceNames: [{{ $name }}-peer-key]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], verbs: [get], resourceNames: [{{ $name }}-pause]}
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, update]
  resourceNames:
    - {{ $name }}-checkpoint
    {{- range untilStep 1 16 1 }}
    - {{ $name }}-checkpoint-a{{ . }}
    - {{ $name }}-checkpoint-b{{ . }}
    {{- end }}
{{- end }}

{{- if .Values.scaler.enabled }}
{{- $scope := include "meshscale.scope" . | fromYaml }}
{{- range $name, $namespaces := dict "read" $scope.watched "write" $scope.written "state" (list .Release.Namespace) }}
  {{- range $namespaces }}
    {{- include "meshscale.grant" (dict "root" $ "name" $name "namespace" .) }}
  {{- end }}
{{- end }}
{{- if .Values.agent.enabled }}
  {{- include "meshscale.grant" (dict "root" $ "name" "agents" "namespace" "") }}
{{- end }}
{{- end }}
