{{- if .Values.filter.enabled }}
{{- $patches := include "meshscale.patches" . | fromJson }}
{{- $root := .Values.istio.rootNamespace }}
{{- $exclude := .Values.filter.exclude }}
{{- $instrumented := (include "meshscale.scope" . | fromYaml).instrumented }}

{{- $targets := list }}
{{- range ternary (list $root) $instrumented .Values.meshWide }}
  {{- if not (has . $exclude) }}
    {{- $targets = append $targets (dict "name" "meshscale" "namespace" .) }}
  {{- end }}
{{- end }}
{{- range .Values.gateways }}
  {{- if not (or $.Values.meshWide (has .namespace (concat $instrumented $exclude))) }}
    {{- $targets = append $targets (dict "name" (print "meshscale-" .name) "namespace" .namespace "selector" .selector) }}
  {{- end }}
{{- end }}

{{- /* A release holds 1 MiB, so several targets share one copy of the module. In the root namespace it is
  offered to every proxy, but sent only to those whose listeners name it. */}}
{{- $each := list $patches.HTTP_FILTER $patches.CLUSTER }}
{{- if gt (len $targets) 1 }}
  {{- include "meshscale.envoyFilter" (dict "root" $ "name" (include "meshscale.uniqueName" .) "namespace" $root "patches" (list $patches.EXTENSION_CONFIG)) }}
{{- else }}
  {{- $each = prepend $each $patches.EXTENSION_CONFIG }}
{{- end }}
{{- range $targets }}
  {{- include "meshscale.envoyFilter" (merge (dict "root" $ "patches" $each) .) }}
{{- end }}

{{- if .Values.meshWide }}
  {{- $removal := dict "applyTo" "HTTP_FILTER" "match" (deepCopy $patches.HTTP_FILTER.match) "patch" (dict "operation" "REMOVE") }}
  {{- $_ := set $removal.match.listener.filterChain.filter.subFilter "name" $patches.HTTP_FILTER.patch.value.name }}
  {{- range $exclude }}
    {{- include "meshscale.envoyFilter" (dict "root" $ "name" "meshscale-excluded" "namespace" . "patches" (list $removal)) }}
  {{- end }}
{{- end }}
{{- end }}
