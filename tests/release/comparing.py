"""Whether today's answer still says what a release's did."""

import re

from tests.release.installation import LEAKY

# Where a step is named, or quoted.
_STEPS = {"steps", "step_names", "expected", "finding", "description", "text", "leading_change", "change"}
_SHARES = {"live_share", "reference_share"}


def is_same_text(now, then, path):
    """Every stored text is compared here, so this is the one place to allow an intended change.

    `path` holds the keys that lead to the text, as in ("changes", "description") or ("turns", "arguments").
    """
    if "turns" in path or not _STEPS.intersection(path):
        return now == then
    if path[-1] == "finding":
        # A finding words a tool as a change does.
        then = re.sub(r'"(\w+_\w+)"', r"the tool \1", then)
    # A step's name has lost the words that few dialogues share.
    return re.fullmatch(".+".join(map(re.escape, now.split("…"))), then) is not None


def without_additions(now, then, path=()):
    if isinstance(now, dict) and isinstance(then, dict):
        kept = {key: without_additions(now[key], then[key], (*path, key)) for key in then if key in now}
        if then.get("kind") == "vanished":
            # These are computed from the shares that lack the step.
            kept |= {key: then[key] for key in _SHARES & kept.keys() if abs(now[key] - then[key]) <= 1e-12}
        return kept
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return [without_additions(*pair, path) for pair in zip(now, then, strict=True)]
    if isinstance(now, str) and isinstance(then, str) and is_same_text(now, then, path):
        return then
    return now


def assert_kept(now, then):
    assert without_additions(now, then) == then


def without_leaks(rows):
    """The leaky workflow's rows are meant to change, so the record has them apart."""
    return [row for row in rows if row["workflow"] != LEAKY]
