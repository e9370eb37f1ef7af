{{- /* A gateway has no inbound listener, so it gets one for reports, which works as a sidecar's does. */}}
{{- define "meshscale.gatewayPatches" }}
{{- $isIPv6 := eq .Values.scaler.bindAddress "[::]" }}
- applyTo: LISTENER
  match: {context: GATEWAY}
  patch:
    operation: ADD
    value:
      name: meshscale-reports
      address:
        socket_address:
          address: {{ ternary "::" "0.0.0.0" $isIPv6 | quote }}
          port_value: {{ include "meshscale.reportsPort" . }}
      filter_chains:
        - filters:
            - name: meshscale-reports
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: meshscale-reports
                forward_client_cert_details: SANITIZE_SET
                set_current_client_cert_details: {uri: true}
                route_config:
                  validate_clusters: false
                  virtual_hosts:
                    - name: meshscale-reports
                      domains: ["*"]
                      routes: [{match: {path: /v1/report}, route: {cluster: meshscale-local}}]
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
          {{- with (include "meshscale.patches" . | fromJson).CLUSTER.patch.value.transport_socket }}
          {{- $client := .typed_config.common_tls_context }}
          transport_socket:
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
              require_client_certificate: true
              common_tls_context:
                tls_certificate_sds_secret_configs: {{ toJson $client.tls_certificate_sds_secret_configs }}
                validation_context_sds_secret_config: {{ toJson $client.combined_validation_context.validation_context_sds_secret_config }}
          {{- end }}
- applyTo: CLUSTER
  match: {context: GATEWAY}
  patch:
    operation: ADD
    value:
      name: meshscale-local
      connect_timeout: 1s
      # The scaler believes the identity header only from this address.
      upstream_bind_config:
        source_address: {address: 127.0.0.6, port_value: 0}
      load_assignment:
        cluster_name: meshscale-local
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: {{ include "meshscale.behindGatewayPort" . }}}
{{- end }}

{{- /* Whatever the mesh's default, the sidecar writes the identity header itself on the reports port. */}}
{{- define "meshscale.frontEndPatches" }}
- applyTo: NETWORK_FILTER
  match:
    context: SIDECAR_INBOUND
    listener:
      filterChain:
        destinationPort: {{ include "meshscale.reportsPort" . }}
        filter: {name: envoy.filters.network.http_connection_manager}
  patch:
    operation: MERGE
    value:
      typed_config:
        "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
        forward_client_cert_details: SANITIZE_SET
        set_current_client_cert_details: {uri: true}
{{- end }}

{{- $scaler := .Values.scaler }}
{{- if and $scaler.enabled (eq $scaler.form "sidecar") }}
# The host's Deployment is not the chart's, so the chart offers patches for it. The container has no
# probes, since a failing one would take the host out of service.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $scaler.name }}-sidecar
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "meshscale.labels" . | nindent 4 }}
data:
  add: |
    spec:
      template:
        metadata:
          annotations: {{- include "meshscale.uncapturedPorts" . | nindent 12 }}
        spec:
          automountServiceAccountToken: true
          {{- with $scaler.image.pullSecrets }}
          imagePullSecrets: {{ toJson . }}
          {{- end }}
          containers:
            - {{- include "meshscale.container" . | nindent 14 }}
  remove: |
    spec:
      template:
        metadata:
          annotations:
            {{- range keys (include "meshscale.uncapturedPorts" . | fromYaml) | sortAlpha }}
            {{ . }}: null
            {{- end }}
        spec:
          containers:
            - {name: meshscale, $patch: delete}
{{- $patches := include (ternary "meshscale.gatewayPatches" "meshscale.frontEndPatches" $scaler.host.isGateway) . | fromYamlArray }}
{{- include "meshscale.envoyFilter" (dict "root" . "name" (print $scaler.name "-intake") "namespace" .Release.Namespace "selector" $scaler.host.selector "patches" $patches) }}
{{- end }}
