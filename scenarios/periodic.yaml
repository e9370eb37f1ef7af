# Devices that report every eight minutes, to pods that take 40 s to start.
seed: 3
duration: 70m
warmup: 10m
slo: {service: ingest, percentile: 90, latency: 200ms}
load: {points: [[200, 150], [220, 550], [340, 550], [380, 150]], repeat: 8m}
services:
  ingest:
    work: 15ms
    workers: 2
    startup: 40s
    replicas: {initial: 3}
    calls:
      - {to: decode}
      - parallel: [{to: store}, {to: alerts, count: 0.3}]
  decode: {work: 12ms, cv: 0.3, startup: 40s, replicas: {initial: 4}}
  store: {work: 30ms, cv: 0.8, workers: 4, cpu: 2, startup: 40s, replicas: {initial: 2}}
  alerts: {work: 20ms, startup: 40s, replicas: {initial: 2}}
