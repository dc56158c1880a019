# demo.py sets SERVICE to the service's address, and SERVICE_PID to its process.
url: ${SERVICE}/charges
body: {amount: 10, reference: "{operation}"}
changed: {amount: 11}
principals:
  - {Authorization: Bearer alice}
  - {Authorization: Bearer bob}
effects: {url: "${SERVICE}/count?reference={operation}"}
fail_after_effect: {X-Fail: "1"}
restart: [sh, -c, "kill -USR1 ${SERVICE_PID}"]
