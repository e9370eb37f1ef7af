{{- /* Combinations of values that the schema cannot explain. */}}
{{- $values := .Values }}
{{- $scope := include "meshscale.scope" . | fromYaml }}
{{- if eq $values.scaler.form "sidecar" }}
  {{- if or $values.meshWide $values.gateways (without $values.namespaces .Release.Namespace) }}
    {{- fail "the form sidecar manages only the release's namespace: unset meshWide, namespaces and gateways" }}
  {{- end }}
  {{- if not (and $values.scaler.host.selector $values.scaler.host.serviceAccount) }}
    {{- fail "the form sidecar needs scaler.host.selector and scaler.host.serviceAccount" }}
  {{- end }}
{{- else if or $values.scaler.host.selector $values.scaler.host.serviceAccount $values.scaler.host.isGateway }}
  {{- fail "scaler.host is for the form sidecar: set scaler.form=sidecar, or unset it" }}
{{- else if eq $values.meshWide (not (empty $values.namespaces)) }}
  {{- fail "set either namespaces, as in --set 'namespaces={shop}', or meshWide=true" }}
{{- end }}
{{- if has $values.istio.rootNamespace $scope.instrumented }}
  {{- fail "a filter in Istio's root namespace reaches the whole mesh: set meshWide=true, or list a gateway there under gateways" }}
{{- end }}
{{- if has $values.istio.rootNamespace $values.filter.exclude }}
  {{- fail "excluding Istio's root namespace would take the filter out of the whole mesh" }}
{{- end }}
{{- if and $values.agent.enabled (not $values.scaler.enabled) }}
  {{- fail "the agent belongs in the release that has the scaler: unset agent.enabled" }}
{{- end }}
{{- if and $values.agent.enabled (semverCompare "<1.33.0-0" .Capabilities.KubeVersion.Version) }}
  {{- fail "resizing in place needs Kubernetes 1.33 or later: unset agent.enabled" }}
{{- end }}
{{- if and $values.recommendOnly $values.actIn }}
  {{- fail "set either recommendOnly or actIn" }}
{{- end }}
{{- range concat $values.actIn $values.filter.exclude }}
  {{- if not (or $values.meshWide (has . $scope.watched)) }}
    {{- fail (printf "%s is in actIn or filter.exclude, but not in namespaces" .) }}
  {{- end }}
{{- end }}
