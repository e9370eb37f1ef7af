# Services that are given 256 MiB and use 40 to 90, through a leak, spikes and restarts that 256 MiB survives.
seed: 16
duration: 3h
warmup: 10m
slo: {service: front, percentile: 90, latency: 200ms}
load: {rps: 40, noise: {cv: 0.2, every: 1m}}
services:
  front:
    {work: 8ms, workers: 4, cpu: 1, cpuLimit: none, memory: 256Mi, resize: memory, replicas: {min: 2},
     memoryUse: {steady: 50Mi, perRequest: 1Mi}, calls: [{to: search, count: 0.6}, {to: profile}, {to: booking, count: 0.1}]}
  search:
    {work: 14ms, workers: 4, cpu: 1, cpuLimit: none, memory: 256Mi, resize: memory, replicas: {min: 2},
     memoryUse: {steady: 60Mi, perRequest: 1Mi}, calls: [{parallel: [{to: geo}, {to: rates}]}]}
  rates: {work: 20ms, workers: 4, cpuLimit: none, memory: 256Mi, resize: memory, replicas: {min: 2}, memoryUse: {steady: 90Mi}}
  profile: {work: 8ms, workers: 4, cpuLimit: none, memory: 256Mi, resize: memory, replicas: {min: 2}, memoryUse: {steady: 70Mi}}
  geo: {work: 3ms, workers: 4, cpuLimit: none, memory: 256Mi, resize: memory, replicas: {min: 2}, memoryUse: {steady: 40Mi, boot: 75Mi}}
  booking: {work: 12ms, workers: 4, cpuLimit: none, memory: 256Mi, resize: memory, replicas: {min: 2}, memoryUse: {steady: 45Mi}}
events:
  - {at: 30m, for: 20s, service: search, spike: 150Mi}
  - {at: 50m, service: geo, restart: true}
  - {at: 70m, for: 40m, service: booking, leak: 4Mi}
  - {at: 110m, service: booking, restart: true}
  - {at: 125m, service: rates, rollout: 0.25}
  - {at: 140m, for: 5s, service: profile, spike: 170Mi}
