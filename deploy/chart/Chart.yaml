apiVersion: v2
name: meshscale
description: A latency-SLO autoscaler for Istio and Envoy
type: application
# `make package` sets both versions from Cargo.toml.
version: 0.0.0
appVersion: 0.0.0
kubeVersion: ">=1.30.0-0"
