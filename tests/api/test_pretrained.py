import hashlib
import io
import json
import sys
import tarfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import soundfile
from file_server import COMMIT, serving_files
from synthetic import EXAMPLES
from tiny_network import tiny_network, write_network

import idiophone
from idiophone import InputError
from idiophone.api.compare import weigh
from idiophone.backend.fusion import fit_fusion
from idiophone.cli import main
from idiophone.core.network import Network
from idiophone.io.audio import read_audio
from idiophone.io.corpus import read_corpus
from idiophone.model.folder import save_model
from idiophone.model.recipe import read_recipe
from idiophone.systems.encoder import SpeakerEncoder
from idiophone.systems.view import View
from idiophone.training import public
from idiophone.training.pretrained import led_by_network, with_pretrained

pytestmark = pytest.mark.slow
TINY = tiny_network().SerializeToString()
KNOWN, SAME, OTHER = (EXAMPLES / name for name in ("known.wav", "questioned.m4a", "john-1.opus"))


def settings_of(source, toolkit=None):
    return with_pretrained(read_recipe(), source, toolkit)[0].systems["network"].settings


def forget_the_client():
    for name in [name for name in sys.modules if name.startswith("huggingface_hub")]:
        del sys.modules[name]


@pytest.fixture(scope="module", autouse=True)
def hosts(tmp_path_factory):
    """Every host is this loopback server. The hub's client reads its address on import, so it is imported anew."""
    with serving_files() as server, pytest.MonkeyPatch.context() as patch:
        for name in ("HF_ENDPOINT", "IDIOPHONE_OPENSLR"):
            patch.setenv(name, server.url)
        for name in ("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE"):
            patch.setenv(name, str(tmp_path_factory.mktemp("cache")))
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE"):
            patch.delenv(name, raising=False)
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setenv("no_proxy", "127.0.0.1")
        forget_the_client()
        server.files |= {
            "/api/models/one/net/tree/main": ["README.md", "net.onnx"],
            "/api/models/two/nets/tree/main": ["a.onnx", "b/b.onnx"],
            "/api/models/no/net/tree/main": ["weights.pt"],
            "/api/models/not/there/tree/main": (401, "RepoNotFound"),
            "/api/models/one/net/tree/v9": (404, "RevisionNotFound"),
            "/one/net/resolve/main/net.onnx": TINY,
            "/two/nets/resolve/v1.5/b/b.onnx": TINY,
            "/kept/back/resolve/main/net.onnx": (401, "GatedRepo"),
        }
        yield server
        forget_the_client()


@pytest.fixture
def server(hosts):
    hosts.asked.clear()
    return hosts


@pytest.mark.parametrize(
    ("options", "given", "toolkit"),
    [
        ({}, None, "wespeaker"),
        ({"input_name": "feature"}, None, "3d-speaker"),
        ({"input_name": "x", "framework": "3d-speaker", "sample_rate": "16000"}, None, "3d-speaker"),
        ({"input_name": "x"}, "wespeaker", "wespeaker"),
        ({}, "3d-speaker", "3d-speaker"),
        ({"shape": (1, "T", 40), "sample_rate": "8000"}, None, "wespeaker-8k"),
        ({"shape": (1, "T", 64), "sample_rate": "16000"}, None, "wespeaker"),
        ({"shape": (1, "T", 64)}, "wespeaker-8k", "wespeaker-8k"),
    ],
)
def test_the_front_end_is_read_from_the_file_unless_it_is_given(tmp_path, options, given, toolkit):
    settings = settings_of(write_network(tmp_path / "net.onnx", **options), given)
    assert (settings.toolkit, settings.source) == (toolkit, "net.onnx")
    assert settings.n_channels == options.get("shape", [80])[-1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"input_name": "x"}, "--toolkit"),
        ({"framework": "nemo"}, "no front end for 'nemo'"),
        ({"sample_rate": "44100"}, "sample rate of '44100'"),
        ({"shape": ("B", "T", 40)}, "--toolkit wespeaker-8k"),
        ({"shape": ("B", "T", 64)}, "--toolkit wespeaker-8k"),
        ({"shape": ("B", 16_000)}, "batch, frames, mel channels"),
        ({"shape": (1, 200, 80)}, r"fails on \d+ frames"),
        ({"pooled": False}, "one embedding"),
    ],
)
def test_a_network_that_cannot_be_used_is_refused_by_name(tmp_path, options, cause):
    with pytest.raises(InputError, match=rf"net\.onnx.*{cause}"):
        settings_of(write_network(tmp_path / "net.onnx", **options))


@pytest.mark.parametrize("name", ["logits", "output"])
def test_a_first_output_of_classes_is_not_taken_for_the_embedding(tmp_path, name):
    recipe, networks = with_pretrained(read_recipe(), write_network(tmp_path / "net.onnx", logits=name))
    encoder = SpeakerEncoder(networks["pretrained"], recipe.systems["network"].settings.encoder)
    assert encoder.embed(np.eye(80, dtype=np.float32)[:70])[0].shape == (24,)


def test_a_network_that_gives_only_classes_is_refused(tmp_path):
    network = tiny_network(logits="logits")
    network.graph.output.pop()
    onnx.save(network, tmp_path / "net.onnx")
    with pytest.raises(InputError, match="gives only 'logits'"):
        settings_of(tmp_path / "net.onnx")


def test_files_that_are_no_whole_network_are_refused_also_in_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(tiny_network(), "split.onnx", save_as_external_data=True, location="weights")
    with pytest.raises(InputError, match="weights in another file"):
        settings_of("split.onnx")
    with pytest.raises(InputError, match="not a usable ONNX network"):
        settings_of(KNOWN)
    model, split = idiophone.load_model(), Network((tmp_path / "split.onnx").read_bytes(), "split")
    save_model(replace(model, networks={**model.networks, "voices": split}), "model")
    with pytest.raises(InputError, match=r"model.network-.*weights in another file"):
        idiophone.compare(KNOWN, SAME, model="model")


def test_a_name_fetches_only_the_onnx_file_and_records_its_commit(server):
    assert settings_of("one/net").source == f"one/net@{COMMIT}:net.onnx"
    assert settings_of("two/nets@v1.5:b/b.onnx").source == f"two/nets@{COMMIT}:b/b.onnx"
    assert all(path.endswith(".onnx") for _, path, _ in server.asked if "/resolve/" in path)


def test_a_cached_name_works_offline(server, monkeypatch):
    source = settings_of("one/net").source
    monkeypatch.setattr(server, "is_up", False)
    assert settings_of("one/net").source == settings_of(source).source == source


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("two/nets", r"as in two/nets:a\.onnx"),
        ("no/net", "no ONNX file"),
        ("not/there", "neither a path here nor a repository"),
        ("kept/back:net.onnx", "is gated"),
        ("one/net@v9", "no such revision"),
        ("one/net:other.onnx", "no such file"),
    ],
)
def test_a_name_without_one_network_says_why(name, cause):
    with pytest.raises(InputError, match=cause):
        settings_of(name)


def test_paths_never_go_to_the_hub(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "one" / "net").mkdir(parents=True)
    write_network(tmp_path / "one" / "net" / "mine.onnx")
    assert settings_of("one/net").source == "mine.onnx"
    for mistyped in ("case/mistyped.onnx", "case/net.onx", "case/weights.pt", "one/ent", "./a/b"):
        with pytest.raises(InputError, match="no such file"):
            settings_of(mistyped)
    with pytest.raises(InputError, match="short names are 'resnet34'"):
        settings_of("resnet43")
    assert not server.asked
    assert settings_of("hf:one/net").source.endswith(":net.onnx")


def test_a_name_without_the_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match=r"\[hub\]"):
        settings_of("one/net")


def test_train_copies_the_network_in_and_gives_it_a_share(corpus, run, tmp_path):
    (recipe := tmp_path / "recipe.toml").write_text(
        '[training]\ncopies = 2\nchannels = ["telephone"]\n[systems.gmm]\nn_components = 4\n'
    )
    network = write_network(tmp_path / "net.onnx")
    assert run("train", corpus, "-o", tmp_path / "model", "--recipe", recipe, "--network", network)[0] == 0
    network.unlink()
    assert list(idiophone.load_model(tmp_path / "model").recipe.systems) == ["gmm", "network"]
    assert idiophone.diarize(KNOWN, speakers=2, model=tmp_path / "model").turns  # on the network's own frames
    result = json.loads(run("compare", KNOWN, OTHER, "--model", tmp_path / "model", "--json")[1])
    assert len(result["phones"]) > 20  # though neither system scores phone by phone
    assert sum(each["contribution"] for each in result["phones"] + result["other"]) == pytest.approx(result["log10_lr"])


def test_the_system_without_a_network_is_refused(corpus, run, tmp_path):
    status, _, err = run("train", corpus, "-o", tmp_path / "model", "--system", "network")
    assert status == 2
    assert "--network" in err


@pytest.mark.parametrize(("separation", "is_left_alone"), [(0.5, True), (3.0, False)])
def test_the_other_systems_join_a_network_only_if_they_clearly_add_to_it(separation, is_left_alone):
    rng, targets, importance = np.random.default_rng(0), np.arange(4000) % 2 == 0, np.ones(4000)
    scores = {name: rng.normal(gap * targets)[:, None] for name, gap in {"gmm": separation, "network": 3.0}.items()}
    conditions, tables = rng.normal(size=(4000, 1)), {"": scores, "network": {"network": scores["network"]}}
    fusions = {name: fit_fusion(own, conditions, targets, importance, 40) for name, own in tables.items()}
    trials = SimpleNamespace(
        scores=scores,
        trials=SimpleNamespace(targets=targets, importance=importance),
        log_ratios=lambda fusion: fusion.unbounded(scores, conditions),
    )
    fused = led_by_network(fusions, trials)[""]
    assert list(fused.weights) == ["gmm", "network"]
    expected = trials.log_ratios(fusions["network" if is_left_alone else ""])
    np.testing.assert_allclose(trials.log_ratios(fused), expected, atol=0.01)


def archive(rows, numbers, subset):
    """Lay out the rows as LibriSpeech does, with a third chapter and a late utterance that are no audio at all."""
    files = {"SPEAKERS.TXT": "".join(f"{n} | {'FM'[n % 2]} | x\n" for n in numbers.values()).encode()}
    for row in rows:
        speaker, sound = numbers[row.speaker], io.BytesIO()
        soundfile.write(sound, read_audio(row).samples, 16_000, format="FLAC")
        for chapter, utterance, content in ((row.session, 0, sound.getvalue()), (row.session, 40, b""), (3, 0, b"")):
            files[f"{subset}/{speaker}/{speaker}{chapter}/{speaker}-{speaker}{chapter}-{utterance:04}.flac"] = content
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz", compresslevel=1) as tar:
        for name, content in files.items():
            (member := tarfile.TarInfo(f"LibriSpeech/{name}")).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.fixture(scope="module")
def published(hosts, corpus):
    """The server has a tiny network and population in place of the real ones."""
    rows, network = read_corpus(corpus), public.NETWORKS["campplus"]
    numbers = {speaker: 90_000 + n for n, speaker in enumerate(dict.fromkeys(row.speaker for row in rows))}
    hosts.files[f"/{network.repository}/resolve/{network.revision}/{network.file}"] = TINY
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(public.NETWORKS, "campplus", replace(network, sha256=hashlib.sha256(TINY).hexdigest()))
        for name, own in zip(public.ARCHIVES, (rows[:8], rows[8:]), strict=True):
            hosts.files[f"/resources/12/{name}"] = content = archive(own, numbers, name.partition(".")[0])
            patch.setitem(public.ARCHIVES, name, hashlib.sha256(content).hexdigest())
        yield


@pytest.fixture(scope="module")
def large(published, tmp_path_factory):
    main(["calibrate", "--network", "campplus", "-o", str(folder := tmp_path_factory.mktemp("large"))])
    return idiophone.load_model(folder)


def test_one_command_fetches_a_network_and_a_population_once(large, server, capsys):
    source = large.recipe.systems["network"].settings.source
    assert source.endswith(":voxceleb_CAM++_LM.onnx")
    calibration = large.provenance.calibration
    assert (calibration.population, calibration.n_speakers) == (public.POPULATION, 12)
    assert "24 sessions" in calibration.method[0]
    assert settings_of("campplus").source == source
    with public.public_population() as rows:
        assert {row.sex for row in rows} == {"f", "m"}
    assert not rows[0].path.exists()
    assert not server.asked
    err = capsys.readouterr().err
    assert all(told in err for told in ("Apache 2.0", "Khudanpur, under CC BY 4.0", "splits exactly"))


def test_the_population_is_not_fetched_unless_all_else_is_in_order(server, run, tmp_path):
    (tmp_path / "file").touch()
    for options, cause in [
        (["-o", tmp_path / "model"], "--network"),
        (["-o", tmp_path / "model", "--network", KNOWN], "not a usable ONNX"),
        (["-o", tmp_path / "file", "--network", "resnet34"], "is a file"),
    ]:
        status, _, err = run("calibrate", *options)
        assert (status, cause in err, server.asked) == (2, True, [])


def test_the_tokens_add_up_to_the_networks_score(large):
    known, questioned = (large.analyse(read_audio(path)) for path in (KNOWN, SAME))
    system, rng = large.bands["wide"].systems["network"].system, np.random.default_rng(0)
    fitted = {"mean": rng.normal(0, 0.1, 24).astype("f4"), "whitening": rng.normal(size=(24, 24)).astype("f4")}
    for own in (system, system.with_parameters(fitted)):
        enrolment, probe = own.enrolments([own.represent(View(side, "wide")) for side in (known, questioned)])
        tokens = own.token_scores(enrolment, View(questioned, "wide"))
        assert tokens.sum() == pytest.approx(enrolment["vector"] @ probe["vector"], abs=1e-4)
        assert (tokens / questioned.alignment.lengths).std() > 1e-4


def test_the_networks_part_follows_the_phones_and_not_their_durations(large):
    alone = replace(large, recipe=replace(large.recipe, systems={"network": large.recipe.systems["network"]}))
    own = large.bands["wide"]
    own = replace(own, systems={"network": own.systems["network"]}, fusions={"": own.fusions["network"]})
    alone = replace(alone, bands={"wide": own})
    found = weigh(alone, [alone.analyse(read_audio(path)) for path in (KNOWN, SAME)])
    shares, frames = found.explanation.phones, found.questioned.side_info.phone_frames
    assert shares.sum() + found.explanation.bounding == pytest.approx(found.explanation.log10_lr)
    assert np.abs(shares - shares.sum() * frames / frames.sum()).max() > 0.01


def test_the_store_diarize_search_and_adapt_take_such_a_model(large, corpus, run, tmp_path, monkeypatch):
    options, store = ["--model", large.folder], ["--store", tmp_path / "store"]
    assert run("enroll", "ann", KNOWN, *store, *options)[0] == 0
    expected = idiophone.compare(KNOWN, SAME, model=large).log10_lr
    assert json.loads(run("verify", "ann", SAME, *store, "--json")[1])["log10_lr"] == pytest.approx(expected, abs=0.02)
    assert len(idiophone.voiceprint(KNOWN, model=large).vector) == 24
    call = np.concatenate([read_audio(path).samples for path in (KNOWN, OTHER)])
    soundfile.write(tmp_path / "call.wav", call, 16_000)
    assert run("diarize", tmp_path / "call.wav", "-o", tmp_path / "call.rttm", "--speakers", 2, *options)[0] == 0
    turns = [line.split()[7] for line in (tmp_path / "call.rttm").read_text().splitlines()]
    assert turns[0] != turns[-1]
    assert idiophone.search(SAME, tmp_path / "call.wav", model=large, cache=False).n_talkers >= 1
    monkeypatch.setattr("idiophone.api.train.MIN_VOICES", 2)
    adapted = idiophone.adapt(corpus, tmp_path / "adapted", model=large)
    assert adapted.bands["wide"].systems["network"].system.parameters["mean"].any()
    assert np.isfinite(idiophone.compare(KNOWN, SAME, model=adapted).log10_lr)
