# Load that jumps about with no trend, on a search that fans out to shards with heavy tails.
seed: 5
duration: 50m
warmup: 5m
slo: {service: search, percentile: 90, latency: 300ms}
load: {rps: 300, noise: {cv: 0.2, every: 20s}}
services:
  search:
    work: 10ms
    replicas: {initial: 5}
    calls:
      - parallel: [{to: shard, count: 3}, {to: spelling, count: 0.5}]
      - {to: ranker}
  shard: {work: 20ms, cv: 1.5, workers: 4, cpu: 2, startup: 30s, replicas: {initial: 8}}
  spelling: {work: 9ms, replicas: {initial: 3}}
  ranker: {work: 28ms, cv: 0.4, workers: 2, cpu: 2, startup: 20s, replicas: {initial: 7}}
