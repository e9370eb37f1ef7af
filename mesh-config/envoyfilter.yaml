# Puts the meshscale filter into every sidecar and gateway of one namespace.
# In Istio's root namespace (usually istio-system) it reaches the whole mesh. Do not use both: a proxy
# would then count each request twice. `make mesh-config` fills in the module; the Helm chart does too.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: meshscale
  namespace: default
spec:
  configPatches:
    - applyTo: EXTENSION_CONFIG
      patch:
        operation: ADD
        value:
          name: meshscale
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
            config:
              name: meshscale
              failure_policy: FAIL_OPEN
              configuration:
                "@type": type.googleapis.com/google.protobuf.StringValue
                value: '{"cluster":"meshscale-reports"}'
              vm_config:
                vm_id: meshscale
                runtime: envoy.wasm.runtime.v8
                code:
                  # Inline, so that no pod ever waits for a download or starts without the module.
                  local:
                    inline_bytes: MESHSCALE_FILTER_BASE64
              # Envoy then lets the module neither see a body nor change a request, and skips those callbacks.
              capability_restriction_config:
                allowed_capabilities:
                  proxy_on_context_create: {}
                  proxy_on_configure: {}
                  proxy_on_request_headers: {}
                  proxy_on_response_headers: {}
                  proxy_on_response_trailers: {}
                  proxy_on_delete: {}
                  proxy_on_tick: {}
                  proxy_on_http_call_response: {}
                  proxy_define_metric: {}
                  proxy_get_buffer_bytes: {}
                  proxy_get_current_time_nanoseconds: {}
                  proxy_get_header_map_value: {}
                  proxy_get_metric: {}
                  proxy_get_property: {}
                  proxy_get_shared_data: {}
                  proxy_http_call: {}
                  proxy_increment_metric: {}
                  proxy_log: {}
                  proxy_record_metric: {}
                  proxy_set_effective_context: {}
                  proxy_set_shared_data: {}
                  proxy_set_tick_period_milliseconds: {}

    # Just before the router, so that what authorisation or a rate limit refuses is never counted.
    - applyTo: HTTP_FILTER
      match:
        context: ANY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter:
                name: envoy.filters.http.router
      patch:
        operation: INSERT_BEFORE
        value:
          name: meshscale
          config_discovery:
            config_source:
              ads: {}
              resource_api_version: V3
            # While the module is missing, loading or refused, RBAC with no rules lets everything through.
            apply_default_config_without_warming: true
            default_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC
            type_urls:
              - type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              - type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC

    # A cluster of its own is present under any Sidecar scoping, but has to spell out Istio's mTLS.
    - applyTo: CLUSTER
      patch:
        operation: ADD
        value:
          name: meshscale-reports
          type: STRICT_DNS
          dns_lookup_family: V4_PREFERRED
          dns_refresh_rate: 60s
          dns_failure_refresh_rate:
            base_interval: 2s
            max_interval: 15s
          wait_for_warm_on_init: false
          connect_timeout: 2s
          load_assignment:
            cluster_name: meshscale-reports
            endpoints:
              - lb_endpoints:
                  - endpoint:
                      address:
                        socket_address:
                          address: meshscale.meshscale-system.svc.cluster.local
                          port_value: 8080
          typed_extension_protocol_options:
            envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
              "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
              explicit_http_config:
                http_protocol_options: {}
              # So that proxies leave a scaler that has left the Service.
              common_http_protocol_options:
                max_connection_duration: 60s
          transport_socket:
            name: envoy.transport_sockets.tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
              common_tls_context:
                # A client's default stops at TLS 1.2, and a mesh may require 1.3.
                tls_params:
                  tls_minimum_protocol_version: TLSv1_2
                  tls_maximum_protocol_version: TLSv1_3
                alpn_protocols: [istio-http/1.1, istio, http/1.1]
                tls_certificate_sds_secret_configs:
                  - name: default
                    sds_config:
                      resource_api_version: V3
                      initial_fetch_timeout: 0s
                      api_config_source:
                        api_type: GRPC
                        transport_api_version: V3
                        set_node_on_first_message_only: true
                        grpc_services:
                          - envoy_grpc:
                              cluster_name: sds-grpc
                combined_validation_context:
                  default_validation_context:
                    match_typed_subject_alt_names:
                      - san_type: URI
                        matcher:
                          exact: spiffe://cluster.local/ns/meshscale-system/sa/meshscale
                  validation_context_sds_secret_config:
                    name: ROOTCA
                    sds_config:
                      resource_api_version: V3
                      initial_fetch_timeout: 0s
                      api_config_source:
                        api_type: GRPC
                        transport_api_version: V3
                        set_node_on_first_message_only: true
                        grpc_services:
                          - envoy_grpc:
                              cluster_name: sds-grpc
