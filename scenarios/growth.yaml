# Load that grows fivefold, through a chain of four tiers.
seed: 2
duration: 50m
warmup: 5m
slo: {service: edge, percentile: 95, latency: 250ms}
load: {points: [[300, 150], [2700, 750]]}
services:
  edge: {work: 8ms, cv: 0.4, replicas: {initial: 2}, calls: [{to: accounts}]}
  accounts: {work: 25ms, workers: 2, cpu: 2, startup: 25s, replicas: {initial: 3}, calls: [{to: ledger}]}
  ledger: {work: 14ms, cv: 0.8, startup: 20s, replicas: {initial: 4}, calls: [{to: archive, count: 0.4}]}
  archive: {work: 40ms, cv: 1, workers: 4, cpu: 2, startup: 30s, replicas: {initial: 1}}
