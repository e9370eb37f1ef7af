# A fourfold step on a chain, where each saturated tier hides the load from the next.
seed: 1
duration: 12m
warmup: 2m
slo: {service: tier-1, percentile: 90, latency: 500ms}
load: {points: [[300, 100], [301, 400]]}
services:
  tier-1: {work: 9ms, startup: 30s, replicas: {initial: 2}, calls: [{to: tier-2}]}
  tier-2: {work: 10ms, startup: 30s, replicas: {initial: 2}, calls: [{to: tier-3, count: 2}]}
  tier-3: {work: 8ms, startup: 30s, replicas: {initial: 3}, calls: [{to: tier-4, count: 0.75}]}
  tier-4: {work: 11ms, startup: 30s, replicas: {initial: 3}, calls: [{to: tier-5}]}
  tier-5: {work: 6ms, startup: 30s, replicas: {initial: 2}}
