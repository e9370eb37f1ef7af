# The namespaces whose proxies get the filter, and which the scaler watches.
namespaces: []
# Every namespace instead.
meshWide: false
# A trial: the scaler gets no right to write anywhere but to its own state.
recommendOnly: false
# Narrows where the scaler may write. Elsewhere it only recommends.
actIn: []
# Gateways whose calls count as demand in other namespaces. Each also gets the filter. For example:
#   - {namespace: istio-system, name: istio-ingressgateway, selector: {istio: ingressgateway}}
gateways: []
# Kinds with a scale subresource, beyond Kubernetes' own.
customKinds:
  - {group: argoproj.io, resource: rollouts}
# For a mesh without mTLS. Any pod can then resize any managed workload.
trustUnauthenticatedReports: false

istio:
  rootNamespace: istio-system
  trustDomain: cluster.local
  clusterDomain: cluster.local

monitoring:
  # A PodMonitor and alerts, for the Prometheus Operator. Also set scaler.networkPolicy.httpFrom.
  prometheusOperator: false
  # The Grafana dashboard, as a ConfigMap with the label that Grafana's sidecar looks for.
  grafana: false
  labels: {}

filter:
  enabled: true
  # Namespaces that are watched, but get their filter from another release, or none.
  exclude: []

# One pod on each node, which reads cgroup counters. `meshscale.dev/resize` needs it.
agent:
  enabled: false
  resources:
    requests: {cpu: 10m, memory: 16Mi}
    limits: {memory: 128Mi}
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  priorityClassName: ""

scaler:
  # False leaves only the filter, which reports to the scaler of this name in the release's namespace.
  enabled: true
  name: meshscale
  # deployment, or sidecar: a container of a gateway or front end in the release's namespace.
  form: deployment
  image:
    repository: localhost/meshscale
    # The chart's appVersion unless set.
    tag: ""
    pullPolicy: IfNotPresent
    pullSecrets: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  # "[::]" in an IPv6 cluster.
  bindAddress: 0.0.0.0
  logFormat: json
  extraArgs: []

  # For the form deployment.
  replicas: 2
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  networkPolicy:
    enabled: true
    # NetworkPolicy peers that may reach the HTTP port, such as Prometheus.
    httpFrom: []

  # For the form sidecar: the pods that it joins.
  host:
    selector: {}
    serviceAccount: ""
    isGateway: false
