# The filter in plain Envoy, with no Istio: a sidecar on port 8000 for an application on port 3000.
#   envoy -c envoy.yaml --config-yaml "node: {metadata: {NAME: $POD_NAME, NAMESPACE: $POD_NAMESPACE}}"
# Reports go in plain text, so the scaler needs --trust-unauthenticated-reports.
# Envoy does not start if the module's file is missing.
node:
  id: sidecar # `router` for a gateway
  cluster: app
static_resources:
  listeners:
    - name: inbound
      traffic_direction: INBOUND # Put the same filter on an OUTBOUND listener to measure calls out.
      address:
        socket_address: {address: 0.0.0.0, port_value: 8000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: inbound
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: app}
                http_filters:
                  - name: meshscale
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
                            local:
                              filename: /etc/envoy/meshscale_filter.wasm
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    # Name a callee's cluster `SERVICE.NAMESPACE`, so that the scaler can find its workload.
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 3000}
    - name: meshscale-reports
      type: STRICT_DNS
      dns_lookup_family: V4_PREFERRED
      wait_for_warm_on_init: false
      load_assignment:
        cluster_name: meshscale-reports
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: meshscale.meshscale-system.svc.cluster.local, port_value: 8080}
