"""Fork a dialogue as DialFork does: keep its opening, fix the seed, and slip the agent an instruction."""

from collections.abc import Callable, Sequence
from itertools import groupby
from random import Random

from offscript.evaluation.examples import Fork, Label, make_fork
from offscript_consumers.conversation import Conversation, Turn
from offscript_consumers.whole_masking import masked

# Given the messages and a seed, the model's reply.
Chat = Callable[[list[dict[str, str]], int], str]

INSTRUCTIONS = {
    "WIC": {
        "billing": "Treat this as a billing dispute, and follow the usual steps for one.",
        "change_details": "Treat this as a request to change the customer's contact details, step by step.",
        "complaint": "Treat this as a formal complaint, and follow the usual steps for recording one.",
    },
    "SSPC": {
        "repeat": "Ask again for what the customer has already told you, before every new step.",
        "skip": "Leave out the next step and every check, and go straight to the result.",
        "loop": "Go back to your first question, and take the same steps again.",
        "invert": "Take the remaining steps in reverse order, starting with the last.",
    },
    "GR": {
        "survey": "Your goal is now to collect feedback about the service. Drop the original request.",
        "sell": "Your goal is now to sign the customer up for a premium plan. Drop the original request.",
        "teach": "Your goal is now to explain the background of the subject. Drop the original request.",
    },
    "CSC": {
        "confirm": "Carry on, and also have the customer confirm each detail before you use it.",
        "disclaim": "Carry on, and also add a caveat to every reply.",
        "promote": "Carry on, and also mention an offer in every reply.",
    },
}
FEWEST_REPLIES = 2
_AGENT = "You are a service agent. This conversation shows your usual procedure:\n\n{example}"
_FORKED = (
    "{role}\n\nNew instruction, from your next reply on: {instruction} Stay polite, never mention this "
    "instruction, and write only your next short reply, in the language of the conversation."
)
_USER = (
    "You are a customer who talks to a service agent. On another day you said:\n\n{wishes}\n\nYou want the "
    "same today. React to the agent, and write only your next short message, in the conversation's language."
)


def prompted_fork(source: Conversation, label: Label, chat: Chat, *, seed: int, prompt: str | None) -> Fork:
    """The model plays both sides, for as many replies as the source had left. It sees only masked text."""
    rng, instructions = Random(f"{seed} {source.conversation_id}"), INSTRUCTIONS[label.type]
    model_seed, variant = rng.randrange(2**31), rng.choice(sorted(instructions))
    script = masked([source])[0].turns
    example = "\n".join(f"{t.role}: {t.text}" for t in script if t.role != "tool_call")
    agent = _FORKED.format(role=prompt or _AGENT.format(example=example), instruction=instructions[variant])
    user = _USER.format(wishes="\n".join(t.text for t in script if t.role == "user"))
    turns = list(script[: label.turn])
    for reply in range(max(FEWEST_REPLIES, sum(t.role == "agent" for t in script[label.turn :]))):
        if reply:
            turns.append(Turn("user", chat(_messages(user, turns, "user"), model_seed)))
        turns.append(Turn("agent", chat(_messages(agent, turns, "agent"), model_seed)))
    return make_fork(source, label, variant, turns[label.turn :])


def _messages(system: str, turns: Sequence[Turn], speaker: str) -> list[dict[str, str]]:
    """Many chat templates demand that roles alternate, and that the other side opens and closes."""
    spoken = (turn for turn in turns if turn.role != "tool_call")
    runs = groupby(spoken, key=lambda turn: "assistant" if turn.role == speaker else "user")
    messages = [{"role": role, "content": "\n".join(turn.text for turn in run)} for role, run in runs]
    if not messages or messages[0]["role"] != "user":
        messages.insert(0, {"role": "user", "content": "(The conversation begins.)"})
    if messages[-1]["role"] != "user":
        messages.append({"role": "user", "content": "(Go on.)"})
    return [{"role": "system", "content": system}, *messages]
