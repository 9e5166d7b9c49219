"""A server on loopback that plays the model from the script, and keeps what is exported to it."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.recipes.script import REPLIES


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat_completion(number, text, calls):
    """Each API gives its whole reply, and the same as a stream."""
    head = {"id": f"chatcmpl-{number}", "created": int(time.time()), "model": "gpt-4o-mini"}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    listed = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for call_id, name, given in calls
    ]
    message = {"role": "assistant", "content": text} | ({"tool_calls": listed} if calls else {})
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in halves(text or "") if piece)]
    for index, call in enumerate(listed):
        opening = {**call, "index": index, "function": {**call["function"], "arguments": ""}}
        pieces = [
            {"index": index, "function": {"arguments": p}} for p in halves(call["function"]["arguments"])
        ]
        deltas += [{"tool_calls": [part]} for part in (opening, *pieces)]
    choices = [
        *({"index": 0, "delta": delta, "finish_reason": None} for delta in deltas),
        end | {"delta": {}},
    ]
    stream = [head | {"object": "chat.completion.chunk", "choices": [choice]} for choice in choices]
    stream[-1]["usage"] = usage
    return head | {
        "object": "chat.completion",
        "choices": [end | {"message": message}],
        "usage": usage,
    }, stream


def response(number, text, calls):
    part = {"type": "output_text", "text": text, "annotations": []}
    items = [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}] * bool(text)
    items += [
        {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        | {"arguments": json.dumps(given)}
        for call_id, name, given in calls
    ]
    items = [item | {"status": "completed"} for item in items]
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    whole = {"id": f"resp_{number}", "object": "response", "created_at": int(time.time()), "usage": usage}
    whole |= {"model": "gpt-4o-mini", "status": "completed", "output": items}
    whole |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    stream = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        stream.append({"type": "response.output_item.added", "output_index": index, "item": item})
        if item["type"] == "message":
            place = {"item_id": item["id"], "output_index": index, "content_index": 0}
            stream.append({"type": "response.output_text.delta", "delta": text, "logprobs": [], **place})
        stream.append({"type": "response.output_item.done", "output_index": index, "item": item})
    stream.append({"type": "response.completed", "response": whole})
    return whole, [event | {"sequence_number": n} for n, event in enumerate(stream)]


def anthropic_message(number, text, calls):
    blocks = [{"type": "text", "text": text}] * bool(text)
    blocks += [{"type": "tool_use", "id": id_, "name": name, "input": given} for id_, name, given in calls]
    end = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 1, "output_tokens": 1}
    head = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "claude", "usage": usage}
    stream = [{"type": "message_start", "message": head | {"content": [], "stop_reason": None}}]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": p} for p in halves(text)]
        else:
            pieces = halves(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces]
        stream.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        stream += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    stream += [{"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
    return head | end | {"content": blocks}, stream


APIS = {"/v1/chat/completions": chat_completion, "/v1/responses": response, "/v1/messages": anthropic_message}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if (api := APIS.get(self.path.partition("?")[0])) is None:
            self.server.exported.append(body)
            return self.answer("application/x-protobuf", "")
        number, (text, calls) = next(self.server.replies)
        whole, stream = api(number, text, [(f"call_{number}{n}", *call) for n, call in enumerate(calls)])
        if not json.loads(body).get("stream"):
            return self.answer("application/json", json.dumps(whole))
        names = [f"event: {event['type']}\n" if "type" in event else "" for event in stream]
        events = [f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, stream, strict=True)]
        return self.answer(
            "text/event-stream", "".join(events) + "data: [DONE]\n\n" * (api is chat_completion)
        )

    def answer(self, kind, text):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(replies=REPLIES):
    """The address, and the list that fills with the records."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.replies, server.exported = enumerate(replies), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.exported
        finally:
            server.shutdown()
