import os
import shutil
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import offscript
from offscript.encoding import encoder as encoder_module
from offscript.encoding import loading, onnx_model, quantising
from offscript.encoding.loading import DEFAULT_ENCODER, EXACT_ENCODER
from offscript.references.embedding import embed
from tests.support.offscript import offscript as run
from tests.support.processes import missing
from tests.support.traffic import write_lines


@pytest.fixture(scope="module")
def texts(clinic):
    said = [turn.text for conversation in clinic.healthy[:10] for turn in conversation.turns]
    return [*said, "", "こんにちは 🙂", " ".join(said)]


@pytest.fixture(scope="module")
def transformer():
    if find_spec("sentence_transformers") is None:
        missing("sentence-transformers is not installed: make extra")
    return offscript.load_encoder("sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture
def model_folder(tmp_path):
    (tmp_path / "model/onnx").mkdir(parents=True)
    for file in ("onnx/model.onnx", "tokenizer.json"):
        shutil.copy(hf_hub_download(EXACT_ENCODER, file), tmp_path / "model" / file)
    return tmp_path / "model"


@pytest.fixture(scope="module")
def exact():
    return offscript.load_encoder("all-MiniLM-L6-v2")


def test_onnx_and_sentence_transformers_agree(exact, transformer, texts):
    np.testing.assert_allclose(exact.encode(texts), transformer.encode(texts), atol=1e-5)


def test_the_8_bit_default_is_close_to_the_exact_model(encoder, exact, texts):
    assert 0.99 < np.median((exact.encode(texts) * encoder.encode(texts)).sum(axis=1)) < 0.9999


def test_a_reference_keeps_the_precision_that_built_it(encoder, exact, clinic, reference_file, tmp_path):
    built = offscript.build_reference(clinic.reference[:20], encoder=exact)
    offscript.save_reference(built, tmp_path / "file")
    for offered in (None, encoder):
        loaded = offscript.load_reference(tmp_path / "file", encoder=offered)
        assert loaded.score(clinic.forked[:3]) == built.score(clinic.forked[:3])
    assert offscript.load_reference(reference_file, encoder=exact).encoder is encoder


def test_the_static_encoder_keeps_meaning_and_a_reference_keeps_it(encoder, clinic, tmp_path):
    static = offscript.load_encoder("static")
    asked, reworded, other = static.encode(
        ["What is your date of birth?", "Could you tell me your birthday?", "Which doctor would you like?"]
    )
    assert asked @ reworded > asked @ other + 0.2
    built = offscript.build_reference(clinic.reference, encoder=static)
    offscript.save_reference(built, tmp_path / "file")
    loaded = offscript.load_reference(tmp_path / "file", encoder=encoder)
    assert loaded.encoder is static
    assert not loaded.compare(loaded.score(clinic.healthy)).drifted
    assert loaded.compare(loaded.score(clinic.forked)).drifted


@pytest.mark.parametrize("name", [DEFAULT_ENCODER, EXACT_ENCODER, "static"])
def test_a_vector_does_not_depend_on_its_batch(name, texts):
    encoder = offscript.load_encoder(name)
    for model in {encoder._model, encoder._static}:
        np.testing.assert_array_equal(model(texts), np.concatenate([model([text]) for text in texts]))


def test_the_transformer_reads_the_ends_of_replies_and_the_turn_before_a_call(encoder):
    read = []
    spied = offscript.Encoder(
        "spied", lambda texts: read.extend(texts) or encoder.encode(texts), encoder.gist
    )
    reply = f"These are your orders: {'a lamp and a chair, ' * 40}and a desk. Shall I cancel the last one?"
    turns = [("user", "Hello"), ("agent", reply), ("user", "No, don't."), ("tool_call", "cancel_order")]
    log = [offscript.Conversation("c", tuple(offscript.Turn(*turn) for turn in turns))]

    (dialogue,) = embed(log, spied)
    cut, answer = read[:2]
    assert cut.startswith("These are your orders:")
    assert cut.endswith("Shall I cancel the last one?")
    assert len(cut) < len(reply) / 3
    assert (answer, dialogue.stances) == ("No, don't.", {2: "refuses"})
    assert {"Hello", "cancel_order"}.isdisjoint(read)

    (whole,) = embed(log, spied, in_full=True)
    np.testing.assert_allclose(whole.vectors, encoder.encode([text for _, text in turns]), atol=1e-6)


def test_the_cache_is_bounded_and_spares_the_model(monkeypatch):
    monkeypatch.setattr(encoder_module, "CACHED_TEXTS", 2)
    asked = []
    encoder = offscript.Encoder("lengths", lambda texts: asked.extend(texts) or [[len(t), 1] for t in texts])
    vectors = encoder.encode(["a", "bb", "a", "ccc"])
    np.testing.assert_array_equal(encoder.encode(["ccc", "a"]), vectors[[3, 0]])
    assert asked == ["a", "bb", "ccc", "a"]


def test_offline_a_folder_serves_and_its_absence_is_explained(model_folder, reference_file, clinic, tmp_path):
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(tmp_path / "empty"),
        "HF_HUB_CACHE": str(tmp_path / "empty"),
    }
    check = [
        "check",
        write_lines(tmp_path / "live.jsonl", clinic.healthy[:20]),
        "--reference",
        reference_file,
    ]
    assert run(*check, "--encoder", model_folder, env=offline).returncode == 0
    refused = run(*check, env=offline)
    (line,) = refused.stderr.splitlines()
    assert refused.returncode == 2
    assert all(advice in line for advice in (EXACT_ENCODER, "--encoder FOLDER", "rebuild"))


def test_a_reference_keeps_its_own_encoder_when_offered_another(reference_file, encoder):
    other = offscript.Encoder(encoder.name, lambda texts: np.ones((len(texts), 384)))
    assert offscript.load_reference(reference_file, encoder=other).encoder is encoder


def test_a_sentence_transformers_reference_round_trips(transformer, clinic, tmp_path):
    built = offscript.build_reference(clinic.reference[:20], encoder=transformer)
    offscript.save_reference(built, tmp_path / "file")
    assert offscript.load_reference(tmp_path / "file").encoder is transformer


def test_the_8_bit_copy_is_made_once_and_a_cache_that_cannot_be_written_is_no_obstacle(monkeypatch, tmp_path):
    made, weights = [], tmp_path / "model.onnx"
    weights.write_bytes(b"exact")
    monkeypatch.setattr(quantising, "quantised", lambda _: made.append(1) or b"small")
    for cache, count in ((tmp_path, 1), (tmp_path, 1), (tmp_path / "absent", 2)):
        monkeypatch.setattr(loading.hub, "cached_assets_path", lambda *_, cache=cache: cache)
        with loading.quantised_file(weights) as file:
            assert (file.read_bytes(), len(made)) == (b"small", count)


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({}, 6),
        ({"cpu.max": "max 100000"}, 6),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "20000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 6),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 6),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
    ],
)
def test_threads_stay_within_a_container_s_quota(files, count, monkeypatch, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(onnx_model, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 6)
    assert onnx_model.thread_count() == count


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, threads share their niceness")
def test_a_batch_gives_way_and_its_caller_does_not(encoder):
    before = os.nice(0)
    encoder.encode([f"A batch's text number {number}." for number in range(100)])
    workers = [thread for thread in threading.enumerate() if thread.name.startswith("encode")]
    assert {os.getpriority(os.PRIO_PROCESS, thread.native_id) for thread in workers} == {min(before + 10, 19)}
    assert os.nice(0) == before
