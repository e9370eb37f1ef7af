# The filter as WasmPlugins: for ambient waypoints, which no EnvoyFilter reaches, and for meshes that
# forbid EnvoyFilters. Prefer envoyfilter.yaml for sidecars and gateways. A WasmPlugin is downloaded, so
# a slow server can delay a pod's start by 30 s, and it reports through Istio's own cluster for the
# scaler, which a Sidecar resource can hide. Publish the module, and set `url` and `sha256`.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: meshscale
  namespace: default
spec:
  url: https://modules.example.com/meshscale_filter.wasm
  sha256: MESHSCALE_FILTER_SHA256
  phase: STATS
  failStrategy: FAIL_OPEN
  pluginConfig:
    cluster: outbound|8080||meshscale.meshscale-system.svc.cluster.local
---
# Waypoints ignore a resource without targetRefs, and sidecars ignore one with them.
apiVersion: extensions.istio.io/v1alpha1
kind: WasmPlugin
metadata:
  name: meshscale-waypoint
  namespace: default
spec:
  targetRefs:
    - group: gateway.networking.k8s.io
      kind: Gateway
      name: waypoint
  url: https://modules.example.com/meshscale_filter.wasm
  sha256: MESHSCALE_FILTER_SHA256
  phase: STATS
  failStrategy: FAIL_OPEN
  pluginConfig:
    cluster: outbound|8080||meshscale.meshscale-system.svc.cluster.local
---
# A waypoint has clusters only for the services that it fronts. This asks Istio for the scaler's too.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: meshscale-waypoint
  namespace: default
  annotations:
    envoyfilter.istio.io/referenced-services: meshscale-system/meshscale.meshscale-system.svc.cluster.local
spec:
  targetRefs:
    - group: gateway.networking.k8s.io
      kind: Gateway
      name: waypoint
