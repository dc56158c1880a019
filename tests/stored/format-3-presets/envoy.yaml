route:
  cluster: api
  timeout: 10s
  retry_policy: {retry_on: 5xx, num_retries: 2, per_try_timeout: 1s}
---
name: api
connect_timeout: 250ms
circuit_breakers: {thresholds: [{retry_budget: {budget_percent: {value: 50}}}]}
