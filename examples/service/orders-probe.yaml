# The charge of ../orders.yaml. The probe plays Stripe, on a port that demo.py picks.
url: ${SERVICE}/charges
body: {amount: 10, reference: "{operation}"}
provider: {port: "${PROVIDER_PORT}", effect: "POST /v1/charges", keys: yes}
fail_after_effect: {X-Fail: "1"}
checks: [retry, overlap, hangup, error]
