"""Runs one application in the SDKs' environment, with the code of a recipe.

Standard input is JSON: `application`, `mode`, the stub's `url`, and the recipe's code, of which `setup` runs
once and `after` after each call. A `turn_span` that the setup defines encloses each question.
"""

import asyncio
import json
import os
import sys
import time
import urllib.request
from contextlib import nullcontext
from types import SimpleNamespace

import applications
from script import QUESTIONS, SESSION


def stay_on_loopback(event, details):
    """Raising would not do, since libraries swallow the failure of a download."""
    if event == "socket.getaddrinfo" and details[0] not in ("127.0.0.1", b"127.0.0.1"):
        print(f"A library asked for {details[0]}: turn that off.", file=sys.stderr, flush=True)
        os._exit(1)


sys.addaudithook(stay_on_loopback)
job = json.load(sys.stdin)
producer = SimpleNamespace(send=lambda topic, value: urllib.request.urlopen(f"{job['url']}/{topic}", value))
names = {"json": json, "time": time, "producer": producer, "session": SESSION}
exec(job.get("setup", ""), names)
ask = getattr(applications, job["application"])(
    job["mode"], lambda **own: exec(job.get("after", ""), names | own)
)


async def converse():
    for question in QUESTIONS:
        with names.get("turn_span", nullcontext)(SESSION):
            await ask(question)


asyncio.run(converse())
