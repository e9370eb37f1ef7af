{{/* The three patches of mesh-config/envoyfilter.yaml, filled in for this release. */}}
{{- define "meshscale.patches" -}}
{{- $module := .Files.Get "files/meshscale_filter.wasm" | required "this chart lacks the filter; install the one that `make package` builds" }}
{{- $host := printf "%s.%s.svc.%s" .Values.scaler.name .Release.Namespace .Values.istio.clusterDomain }}
{{- $identity := printf "spiffe://%s/ns/%s/sa/%s" .Values.istio.trustDomain .Release.Namespace (include "meshscale.serviceAccount" .) }}
{{- $source := .Files.Get "files/envoyfilter.yaml"
  | replace "meshscale.meshscale-system.svc.cluster.local" $host
  | replace "spiffe://cluster.local/ns/meshscale-system/sa/meshscale" $identity
  | replace "MESHSCALE_FILTER_BASE64" (b64enc $module)
  | fromYaml }}
{{- $patches := dict }}
{{- range $source.spec.configPatches }}
  {{- $_ := set $patches .applyTo . }}
{{- end }}
{{- /* Two releases may hold two versions of the module. */}}
{{- range list $patches.EXTENSION_CONFIG $patches.HTTP_FILTER }}
  {{- $_ := set .patch.value "name" (include "meshscale.uniqueName" $) }}
{{- end }}
{{- if .Values.trustUnauthenticatedReports }}
  {{- $_ := unset $patches.CLUSTER.patch.value "transport_socket" }}
{{- end }}
{{- toJson $patches }}
{{- end }}

{{/* Takes root, name, namespace, patches and, if it has one, selector. */}}
{{- define "meshscale.envoyFilter" }}
---
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: {{ .name | quote }}
  namespace: {{ .namespace | quote }}
  labels: {{- include "meshscale.labels" .root | nindent 4 }}
spec:
  {{- with .selector }}
  workloadSelector:
    labels: {{ toJson . }}
  {{- end }}
  configPatches: {{- toYaml .patches | nindent 4 }}
{{- end }}
