# A rush at the same time in every ten minutes. A calendar has three of them to learn from.
seed: 1
duration: 50m
warmup: 30m
slo: {service: tier-1, percentile: 90, latency: 500ms}
load: {points: [[240, 100], [260, 400], [400, 400], [420, 100]], repeat: 10m}
services:
  tier-1: {work: 9ms, startup: 30s, replicas: {initial: 2}, calls: [{to: tier-2}]}
  tier-2: {work: 10ms, startup: 30s, replicas: {initial: 2}, calls: [{to: tier-3, count: 2}]}
  tier-3: {work: 8ms, startup: 30s, replicas: {initial: 3}, calls: [{to: tier-4, count: 0.75}]}
  tier-4: {work: 11ms, startup: 30s, replicas: {initial: 3}, calls: [{to: tier-5}]}
  tier-5: {work: 6ms, startup: 30s, replicas: {initial: 2}}
