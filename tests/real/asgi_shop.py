"""A shop behind asgi-idempotency-header, with its defaults and its memory backend."""

import asyncio
from collections import Counter
from uuid import uuid4

from fastapi import FastAPI, Request
from idempotency_header_middleware import IdempotencyHeaderMiddleware
from idempotency_header_middleware.backends import MemoryBackend

app, effects = FastAPI(), Counter()
app.add_middleware(IdempotencyHeaderMiddleware, backend=MemoryBackend())


@app.post("/charges")
async def charge(request: Request):
    fields = await request.json()
    await asyncio.sleep(0.25)
    effects[fields["reference"]] += 1
    if "x-fail" in request.headers:
        raise RuntimeError("thrown after the effect")
    return {"id": str(uuid4())}


@app.get("/count")
def count(reference: str):
    return effects[reference]
