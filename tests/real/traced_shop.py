"""Three small services, traced by the OpenTelemetry SDK and its own instrumentation.

    python traced_shop.py PORT COLLECTOR_URL

`orders` reads from `stock`, and then charges through `payments`. A charge takes as long as the
order's body says, so that the test decides which attempts are slow. GET /charges waits for all
requests to end, exports every span, and returns how often each order was charged.
"""

import json
import sys
import time
from collections import Counter
from threading import Thread

import urllib3
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.instrumentation.urllib3 import URLLib3Instrumentor
from opentelemetry.instrumentation.wsgi import OpenTelemetryMiddleware
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from werkzeug import Request, Response
from werkzeug.serving import make_server

PORT, COLLECTOR = int(sys.argv[1]), sys.argv[2]
providers, urls, charges, runs = {}, {}, Counter(), Counter()
pool = urllib3.PoolManager(maxsize=200, retries=False)


def stock(request):
    time.sleep(0.02)
    return Response("in stock")


def payments(request):
    order = request.json
    time.sleep(order["seconds"][order["run"]])
    charges[order["id"]] += 1
    return Response("charged")


def orders(request):
    order = request.json
    order["run"] = runs[order["id"]]
    runs[order["id"]] += 1
    pool.request("GET", f"{urls['stock']}/stock/{order['id']}?owner=ann@example.com")
    pool.request("POST", f"{urls['payments']}/charges", json=order)
    return Response("ordered")


def serve(handler, port=0):
    provider = TracerProvider(resource=Resource({"service.name": handler.__name__}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{COLLECTOR}/v1/traces")))
    providers[handler.__name__] = provider
    traced = OpenTelemetryMiddleware(Request.application(handler), tracer_provider=provider)

    def application(environ, start_response):
        if environ["REQUEST_METHOD"] == "GET" and environ["PATH_INFO"] == "/charges":
            while charges.total() < runs.total():
                time.sleep(0.1)
            time.sleep(1)  # for the last spans to end
            for each in providers.values():
                each.force_flush()
            return Response(json.dumps(charges))(environ, start_response)
        return traced(environ, start_response)

    server = make_server("127.0.0.1", port, application, threaded=True)
    urls[handler.__name__] = f"http://127.0.0.1:{server.server_port}"
    return server


for each in (stock, payments):
    Thread(target=serve(each).serve_forever, daemon=True).start()
front = serve(orders, PORT)
URLLib3Instrumentor().instrument(tracer_provider=providers["orders"], excluded_urls=COLLECTOR)
front.serve_forever()
