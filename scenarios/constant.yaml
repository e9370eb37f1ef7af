# Flat load on a mesh that starts too large. One release makes a service dearer, and another makes it cheaper.
seed: 4
duration: 50m
warmup: 5m
slo: {service: api, percentile: 99, latency: 400ms}
load: {rps: 400}
services:
  api: {work: 30ms, workers: 8, cpu: 4, replicas: {initial: 6}, calls: [{to: auth}, {to: documents, count: 1.2}]}
  auth: {work: 6ms, cv: 0.3, replicas: {initial: 8}}
  documents: {work: 24ms, cv: 0.7, workers: 2, cpu: 2, startup: 30s, replicas: {initial: 16}}
events:
  - {at: 20m, service: documents, workFactor: 1.5}
  - {at: 35m, service: documents, workFactor: 0.7}
