# Every pod stalls for two seconds, every two minutes.
duration: 30m
warmup: 5m
slo: {service: jvm, percentile: 95, latency: 400ms}
load: {rps: 200}
services:
  jvm: {work: 50ms, workers: 2, startup: 60s, replicas: {initial: 7, min: 2}}
events:
  - {at: 63s, for: 2s, service: jvm, workFactor: 10}
  - {at: 183s, for: 2s, service: jvm, workFactor: 10}
  - {at: 303s, for: 2s, service: jvm, workFactor: 10}
  - {at: 423s, for: 2s, service: jvm, workFactor: 10}
  - {at: 543s, for: 2s, service: jvm, workFactor: 10}
  - {at: 663s, for: 2s, service: jvm, workFactor: 10}
  - {at: 783s, for: 2s, service: jvm, workFactor: 10}
  - {at: 903s, for: 2s, service: jvm, workFactor: 10}
  - {at: 1023s, for: 2s, service: jvm, workFactor: 10}
  - {at: 1143s, for: 2s, service: jvm, workFactor: 10}
  - {at: 1263s, for: 2s, service: jvm, workFactor: 10}
  - {at: 1383s, for: 2s, service: jvm, workFactor: 10}
  - {at: 1503s, for: 2s, service: jvm, workFactor: 10}
  - {at: 1623s, for: 2s, service: jvm, workFactor: 10}
  - {at: 1743s, for: 2s, service: jvm, workFactor: 10}
