import asyncio

import httpx
from fastapi import FastAPI
from fastapi.responses import JSONResponse

from offscript.web import bodies
from offscript.web.bodies import Lanes, RequestBody
from offscript_consumers.errors import Unavailable


def test_large_requests_take_turns_small_ones_pass_and_a_crowd_is_refused(monkeypatch):
    monkeypatch.setattr(bodies, "MOST_WAITING", 1)
    app, lanes, entered, released = FastAPI(), Lanes(), asyncio.Event(), asyncio.Event()
    app.state.lanes, large = {"/": lanes}, b"x" * (bodies.SMALL_BYTES + 1)
    app.add_exception_handler(Unavailable, lambda *_: JSONResponse({}, 503))

    @app.post("/")
    async def take(body: RequestBody):
        if body.whole.value == large:
            entered.set()
            await released.wait()

    async def statuses():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as http:
            held = [asyncio.create_task(http.post("/", content=large)) for _ in range(2)]
            await entered.wait()
            while not lanes.large.statistics().tasks_waiting:
                await asyncio.sleep(0.01)
            meanwhile = [await http.post("/", content=content) for content in (b"small", large)]
            released.set()
            return [answer.status_code for answer in (*meanwhile, *await asyncio.gather(*held))]

    assert asyncio.run(asyncio.wait_for(statuses(), 60)) == [200, 503, 200, 200]
