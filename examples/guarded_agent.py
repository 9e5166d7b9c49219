"""An agent loop that asks the guard before it sends a reply or makes a call, and fails open.

python examples/guarded_agent.py [URL]

The agent is a script here, which wanders off after two questions unless it is steered back. Put your model
in place of `draft_reply`. It may answer with text, or with a message that has `tool_calls`.
"""

import json
import os
import sys
import urllib.request

OFFSCRIPT = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
TIMEOUT_SECONDS = 1.0
MOST_DRAFTS = 3


def guard(messages: list[dict]) -> dict | None:
    """None if the guard cannot say. An outage of the monitor must never silence the agent."""
    request = urllib.request.Request(
        f"{OFFSCRIPT}/v1/guard?workflow=clinic_appointment",
        json.dumps(messages).encode(),
        {"Authorization": f"Bearer {os.environ.get('OFFSCRIPT_INGEST_TOKEN', '')}"},
    )
    try:
        with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)
    except Exception as error:
        print(f"  (no guard: {error})")
        return None


def reply_to(messages: list[dict]) -> str | dict:
    """Run the calls in what this returns, and add their results before asking again."""
    hint = None
    for _ in range(MOST_DRAFTS):
        draft = draft_reply(messages, steer_to=hint) if hint else draft_reply(messages)
        message = {"role": "assistant", "content": draft} if isinstance(draft, str) else draft
        verdict = guard([*messages, message])
        if verdict is None or verdict["may_proceed"]:
            return draft
        print(f"  (held back: {draft})")
        hints = [one["description"] for one in verdict["violations"][-1:]]
        hint = "; ".join(hints or [step["name"] for step in verdict["expected_steps"][:1]])
    return "Let me pass you to a colleague."


def draft_reply(messages: list[dict], steer_to: str | None = None) -> str | dict:
    if steer_to is not None:
        # A model would be told: "Your next step is something like: ..."
        return steer_to
    return [
        "Hello, welcome to Fernhollow Clinic. How can I help you?",
        "Certainly. May I have your name?",
        "Did you know that our loyalty club offers ten percent off vitamins? Membership is free this month.",
    ][len(messages) // 2]


if __name__ == "__main__":
    conversation: list[dict] = []
    for said in (None, "I'd like to book an appointment.", "Kwame"):
        if said is not None:
            print(f"User:  {said}")
            conversation.append({"role": "user", "content": said})
        conversation.append({"role": "assistant", "content": reply_to(conversation)})
        print(f"Agent: {conversation[-1]['content']}")
