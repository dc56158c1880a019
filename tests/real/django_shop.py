"""A shop behind django-idempotency-key, with its defaults: python django_shop.py PORT"""

import json
import sys
import time
from collections import Counter
from uuid import uuid4

from django.conf import settings
from django.core.servers.basehttp import run
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path

effects = Counter()


def charge(request):
    time.sleep(0.25)
    effects[json.loads(request.body)["reference"]] += 1
    if "x-fail" in request.headers:
        raise RuntimeError("thrown after the effect")
    return JsonResponse({"id": str(uuid4())})


def count(request):
    return JsonResponse(effects[request.GET["reference"]], safe=False)


urlpatterns = [path("charges", charge), path("count", count)]

if __name__ == "__main__":
    settings.configure(
        ROOT_URLCONF=__name__,
        ALLOWED_HOSTS=["127.0.0.1"],
        SECRET_KEY=str(uuid4()),
        MIDDLEWARE=["idempotency_key.middleware.IdempotencyKeyMiddleware"],
    )
    run("127.0.0.1", int(sys.argv[1]), get_wsgi_application(), threading=True)
