"""Readable steps: groups of moves that do the same job, each named after a typical move.

Names reach metric labels, alerts and chat rooms, so they keep only words that many dialogues share.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from offscript.arrays import Bools, Floats, Ints, cluster_similarities, sums_by, unit
from offscript.detector.dialogue import Dialogue
from offscript.detector.model import MEANING, SPEECH, FlowModel, Trace
from offscript.detector.parameters import PARAMETERS
from offscript.detector.patterns import END, MINOR, NEW, Step, numbered
from offscript.detector.wording import LETTER, LONGEST_TEXT, UNSPACED, sentences
from offscript_consumers.conversation import PLACEHOLDER, Turn
from offscript_consumers.masking import mask

GAP = "…"
NAME_CHARACTERS = 120
# A word is shown if this many of the step's dialogues have it, and a share of them that is higher the
# more it looks like a name: in small letters, in any other form, and as a proper noun or a code.
FEWEST_DIALOGUES = 3
SMALL_LETTERS_SHARE, OTHER_SHARE, PROPER_SHARE = 0.15, 0.3, 0.6
# A rare step may consist of one customer's reruns, so a proper noun needs this share of all dialogues too.
PROPER_SHARE_OF_ALL = 0.2

_PART = rf"(?:{LETTER}|[\d_])+"
_SHOWN_WORD = re.compile(rf"{PLACEHOLDER.pattern}|[{UNSPACED}]|[#$£€]?{_PART}(?:['\u2019.:/-]{_PART})*")
_GAPS = re.compile(rf"{GAP}(?:[\s,.:/*'\"()-]*{GAP})+")
_WORD, _DIGIT = re.compile(r"\w+"), re.compile(r"\d")


@dataclass(frozen=True, eq=False)
class Steps:
    """A fit's steps in their usual order. Tells which step a move is, from the states that it resembles."""

    names: NDArray[np.str_]
    is_tool: Bools
    of_state: Ints
    # Each step's tool or its shared words in full. Its name may be cut short.
    texts: NDArray[np.str_]
    # The word, or shape of number, that best marks an answer to each step. Empty if none does.
    markers: NDArray[np.str_]

    @cached_property
    def listed(self) -> list[Step]:
        return numbered(self.names, self.is_tool)

    def path(self, dialogue: Dialogue, trace: Trace) -> Ints:
        """The step of each move, with hindsight, by its meaning, its place, and the reply that it got.

        Users answer a question alike however it is put.
        """
        members, speaks = self.members[:, -END:], dialogue.speaks[:-1, None]
        visible, nearest = trace.resembles[:-1] > 0, 1 - trace.measures[:-1, MEANING]
        if not members.size or not visible.size:
            return np.full(len(visible), MINOR)

        def by_step(cosines: Floats, sharpness: float) -> Floats:
            """Between the mean and the best over a step's states, so that no lone state draws a move."""
            total = (np.exp(sharpness * cosines[:-1]) * visible) @ members
            return np.asarray(np.log((total / (visible @ members).clip(1)).clip(1)) / sharpness)

        place = PARAMETERS.place_weight * np.log(trace.predicted[:-1] @ members + 1e-4)
        fits = by_step(trace.meaning, PARAMETERS.sharpness) + speaks * place
        answered = by_step(trace.answered, PARAMETERS.sharpness / 2)
        votes = fits + speaks * PARAMETERS.reply_weight * answered
        best = np.where(self.is_tool != speaks, votes, -np.inf).argmax(axis=1)
        # Where all of a dialogue's speech is somewhat far from the reference, less is asked of each move.
        distance = np.median(1 - nearest[speaks[:, 0]]) if speaks.any() else 0
        least = PARAMETERS.least_fit - PARAMETERS.fit_leniency * min(distance, PARAMETERS.reworded_distance)
        is_step = (fits[np.arange(len(best)), best] >= least) & (self.is_tool[best] != speaks[:, 0])
        other = np.where(nearest > PARAMETERS.known_cosine, MINOR, NEW)
        return np.where(dialogue.narrates[:-1], MINOR, np.where(is_step, best, other))

    def volunteered(self, dialogue: Dialogue, path: Ints) -> Bools:
        """For each step: whether the user gave what marks its answer, without being asked for it."""
        told, markers = list(_answers(dialogue, path)), self.markers.tolist()
        given = {s for asked, words in told for s, m in enumerate(markers) if m in words and asked != s}
        return np.array([step in given for step in range(len(markers))], bool)

    @cached_property
    def tools(self) -> dict[str, int]:
        return {name: step for step, name in enumerate(self.texts.tolist()) if self.is_tool[step]}

    @cached_property
    def members(self) -> Floats:
        """States by steps, from `END` on."""
        return np.asarray(self.of_state[:, None] == np.arange(END, len(self.names)), np.float32)


def learn_steps(exemplars: Sequence[Dialogue], model: FlowModel) -> Steps:
    speech = np.flatnonzero((model.symbols == SPEECH) & ~model.narrates)
    match = np.concatenate([model.match_moves(d)[0][d.speaks & ~d.narrates][:, speech] for d in exemplars])
    phrasings = cluster_similarities(match, PARAMETERS.phrasing_distance)
    replies = np.concatenate([_following(d) for d in exemplars])[speech]
    said = np.concatenate([d.said for d in exemplars])[speech]
    jobs = _merge_phrasings(phrasings, said, replies, model.owners[speech], len(exemplars))
    groups = model.symbols + len(speech)
    groups[speech] = jobs

    texts = [text for d in exemplars for text in (*(move.text for move in d.moves), "")]
    is_move = model.symbols != END
    is_step = is_move & ~model.narrates
    members = [np.flatnonzero(is_step & (groups == group)) for group in np.unique(groups[is_step])]
    members.sort(key=lambda own: -len(set(model.owners[own])))
    fewest = max(PARAMETERS.fewest_sharing, PARAMETERS.step_share * len(exemplars))
    # A tool is a step however rare, because its name needs no guessing.
    kept = [own for own in members if model.symbols[own[0]] >= 0 or len(set(model.owners[own])) >= fewest]
    progress = np.concatenate([np.linspace(0, 1, len(d.places), dtype=np.float32) for d in exemplars])
    kept = sorted(kept[: PARAMETERS.most_steps], key=lambda own: float(progress[own].mean()))

    of_state, names = np.where(is_move, MINOR, END), []
    is_tool = np.array([model.symbols[own[0]] >= 0 for own in kept], bool)
    vocabulary = Vocabulary([exemplar.turns for exemplar in exemplars])
    for step, own in enumerate(kept):
        of_state[own] = step
        if is_tool[step]:
            names.append(texts[own[0]])
        else:
            rows = np.searchsorted(speech, own)
            typical = own[match[np.ix_(rows, rows)].mean(axis=1).argmax()]
            names.append(vocabulary.shared(texts[typical], set(model.owners[own].tolist())))
    markers = _markers(exemplars, [of_state[model.owners == n] for n in range(len(exemplars))], len(kept))
    shown = np.array(distinct(list(map(shorten, names))), str)
    return Steps(shown, is_tool, of_state, np.array(names, str), np.array(markers, str))


def _answers(dialogue: Dialogue, path: Ints) -> Iterator[tuple[int, set[str]]]:
    """Each user turn's words, with the step that it answers. Digits count by their shape."""
    turns = np.flatnonzero(dialogue.is_user)
    asked = np.append(MINOR, path)[np.searchsorted(dialogue.places, turns)]
    for turn, step in zip(turns, asked.tolist(), strict=True):
        yield step, set(_WORD.findall(_DIGIT.sub("0", dialogue.turns[turn].text[:LONGEST_TEXT].lower())))


def _markers(exemplars: Sequence[Dialogue], paths: Sequence[Ints], count: int) -> list[str]:
    answers = [found for own in zip(exemplars, paths, strict=True) for found in _answers(*own)]
    anywhere, markers = Counter(word for _, words in answers for word in words), []
    for step in range(count):
        own = [words for asked, words in answers if asked == step]
        uses = Counter(word for words in own for word in sorted(words))
        scores = {word: 2 * used / (len(own) + anywhere[word]) for word, used in uses.items()}
        best = max(scores, key=scores.__getitem__, default="")
        markers.append(best if scores.get(best, 0) >= PARAMETERS.marker_score else "")
    return markers


def _following(dialogue: Dialogue) -> Floats:
    """What follows each move. The last column marks that nothing does."""
    following = dialogue.places + 1
    exists = following < len(dialogue.turns)
    return np.column_stack([dialogue.rows(following, exists), ~exists])


def _merge_phrasings(labels: Ints, said: Floats, replies: Floats, owners: Ints, dialogues: int) -> Ints:
    """Two phrasings are one step if they sound alike, get like replies, and stand in for each other."""
    if not len(labels):
        return labels
    texts, answers = sums_by(labels, said), sums_by(labels, replies)
    present = (sums_by(labels, np.eye(dialogues, dtype=np.float32)[owners]) > 0).astype(np.float32)
    sounds, gets = unit(texts), unit(answers)

    def fitness(rows: slice) -> Floats:
        counts = present.sum(axis=1)
        together, by_chance = present[rows] @ present.T, np.outer(counts[rows], counts)
        exclusive = together <= PARAMETERS.same_job_overlap * by_chance / dialogues
        alike = np.sqrt((sounds[rows] @ sounds.T).clip(0) * (gets[rows] @ gets.T).clip(0))
        return np.asarray(alike * exclusive)

    scores = fitness(slice(None))
    np.fill_diagonal(scores, 0)
    while scores.flat[best := int(scores.argmax())] >= PARAMETERS.same_job_similarity:
        kept, gone = divmod(best, len(scores))
        labels = np.where(labels == gone, kept, labels)
        texts[kept] += texts[gone]
        answers[kept] += answers[gone]
        present[kept] = np.maximum(present[kept], present[gone])
        sounds[kept], gets[kept], sounds[gone] = unit(texts[kept]), unit(answers[kept]), 0
        scores[kept] = scores[:, kept] = fitness(slice(kept, kept + 1))[0]
        scores[gone] = scores[:, gone] = scores[kept, kept] = 0
    return labels


class Vocabulary:
    """The words that the agent says in each dialogue."""

    def __init__(self, dialogues: Sequence[Sequence[Turn]]) -> None:
        self._words: list[set[str]] = []
        written: Counter[str] = Counter()
        for turns in dialogues:
            said = (part for turn in turns if turn.role == "agent" for part in sentences(turn.text))
            found = [[word[0] for word in _SHOWN_WORD.finditer(sentence)] for sentence in said]
            self._words.append({word.lower() for words in found for word in words})
            # Any word has a capital at the start of a sentence.
            written.update(word for words in found for word in words[1:])
        capitals = {word.lower() for word in written if written[word] > written[word.lower()]}
        self._capitals = {w for w in capitals if len(w) > 1 and not w.startswith(("i'", "i\u2019"))}
        self._anywhere = Counter(word for words in self._words for word in words)

    def shared(self, text: str, dialogues: Collection[int]) -> str:
        """The utterance, with a gap for each run of words that few of these dialogues have."""

        def shown(found: re.Match[str]) -> str:
            word = found[0].lower()
            least = (SMALL_LETTERS_SHARE if found[0].islower() else OTHER_SHARE) * len(dialogues)
            if word in self._capitals or re.search(r"[\d_]", word):
                is_common = self._anywhere[word] >= PROPER_SHARE_OF_ALL * len(self._words)
                least = PROPER_SHARE * len(dialogues) if is_common else math.inf
            count = sum(word in self._words[own] for own in dialogues)
            return found[0] if count >= max(FEWEST_DIALOGUES, least) else GAP

        return _GAPS.sub(GAP, _SHOWN_WORD.sub(shown, text[:LONGEST_TEXT]))


def shorten(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= NAME_CHARACTERS else line[: NAME_CHARACTERS - 3].rsplit(" ", 1)[0] + "..."


def distinct(names: Sequence[str]) -> list[str]:
    return [name if name not in names[:step] else f"{name} ({step + 1})" for step, name in enumerate(names)]


def renamed_steps(arrays: Mapping[str, Any], turns: Sequence[Sequence[Turn]], count: int) -> list[str]:
    """Step names in shared words, for a file of format 2 or 3, which names steps by whole utterances."""
    exemplars = [turns[position] for position in arrays.get("kept", range(len(turns)))[:count]]
    # Each exemplar has a state for each move, and one for its end.
    moves = [[*(turn.text for turn in own if turn.role != "user"), ""] for own in exemplars]
    states = [(owner, text) for owner, own in enumerate(moves) for text in own]
    vocabulary, names = Vocabulary(exemplars), arrays["steps.names"].tolist()
    for step in np.flatnonzero(~arrays["steps.is_tool"]).tolist():
        own = [states[state] for state in np.flatnonzero(arrays["steps.of_state"] == step)]
        name = names[step].removesuffix(f" ({step + 1})")
        whole = next((text for _, text in own if shorten(text) == name), name)
        names[step] = shorten(vocabulary.shared(mask(whole), {owner for owner, _ in own}))
    return distinct(names)
