"""The recipe for the built-in model, run for a few steps on the synthetic corpus."""

import json
from dataclasses import replace

import numpy as np
import pytest
from synthetic import EXAMPLES, RECIPE

import idiophone
from idiophone.core.network import Network
from idiophone.io.audio import read_audio
from idiophone.io.corpus import read_corpus, write_manifest
from idiophone.model.folder import EARLIER_BUILT_IN

torch = pytest.importorskip("torch")
import build_model  # noqa: E402
from networks import architectures, fitting, phones  # noqa: E402
from networks.examples import network_input  # noqa: E402
from networks.export import export  # noqa: E402
from networks.labels import ANY_PHONE, SILENCE, UNLABELLED  # noqa: E402
from networks.restoring import restore  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

pytestmark = pytest.mark.slow
NETWORKS = {**architectures.SPEAKER_NETWORKS, "phones": architectures.phone_network}
FIRST_TEXT = (
    "I left the blue umbrella on the morning train, somewhere between the harbour and the old market. "
    "If anyone hands it in, please ring me at the shop, and I shall come and fetch it on Thursday."
)


def test_the_recipe_writes_networks_and_a_model_that_scores(corpus, tmp_path):
    held_out = {f"{voice}{number}" for voice in ("lj", "cori", "john") for number in (0, 3)}
    rows = [
        replace(
            row,
            text=FIRST_TEXT if row.session == "1" else None,
            columns={"corpus": "librispeech", "role": "held-out" if row.speaker in held_out else "training"},
        )
        for row in read_corpus(corpus)
    ]
    write_manifest(rows, speech := tmp_path / "speech.tsv")
    (tmp_path / "recipe.toml").write_text(RECIPE)
    steps = ["--voice-steps", "2", "--phone-steps", "2", "2", "--aligned", "1", "1", "--drawn-noises", "4"]
    build_model.main([str(speech), str(speech), "--work", str(tmp_path), *steps, "--only", "networks"])
    further = ["--work", str(tmp_path / "further"), "--start", str(EARLIER_BUILT_IN), "--only", "networks"]
    build_model.main([str(speech), str(speech), *steps, *further])
    continued = Network((tmp_path / "further/voices.onnx").read_bytes(), "voices")
    assert {"103/1240", "john1/1"} <= set(json.loads(continued.metadata["heard"]))
    assert "knows_music" in Network((tmp_path / "further/phones.onnx").read_bytes(), "phones").metadata

    networks = {name: Network((tmp_path / f"{name}.onnx").read_bytes(), name) for name in ("phones", "voices")}
    heard = {key.partition("/")[0] for key in json.loads(networks["voices"].metadata["heard"])}
    assert heard == {row.speaker for row in rows} - held_out
    assert networks["phones"](np.zeros((1, 1, 40, 64), np.float32)).shape == (1, 40, SILENCE + 1)
    assert np.exp(json.loads(networks["phones"].metadata["phone_loop"])["log_priors"]).sum() == pytest.approx(1, 0.01)

    # A recogniser of four steps hears no speech, so the last stage borrows the shipped one.
    (tmp_path / "phones.onnx").write_bytes(idiophone.load_model().networks["phones"].onnx)
    systems = ["--only", "systems", "--recipe", str(tmp_path / "recipe.toml"), "-o", str(tmp_path / "model")]
    build_model.main([str(speech), str(speech), "--work", str(tmp_path), *systems])
    model = idiophone.load_model(tmp_path / "model")
    assert model.networks["voices"].onnx == networks["voices"].onnx
    assert set(model.provenance.calibration_speakers) == held_out
    known, same, other = (f"{corpus.parent / name}.wav#talkers=1" for name in ("john0-1", "john0-2", "cori3-2"))
    assert idiophone.compare(known, same, model=model).log10_lr > idiophone.compare(known, other, model=model).log10_lr


def test_an_interrupted_run_learns_and_ends_with_the_weights_of_a_whole_one(tmp_path):
    def example(rng):
        values = rng.standard_normal((2, 1, 3), np.float32)
        return values, values[::-1].copy()

    def trained(checkpoint, after_checkpoint=lambda n_steps: None):
        torch.manual_seed(0)
        layer, losses = architectures.Layer(2, 2), []

        def loss_of(batch, step):
            losses.append((layer(batch[0]) - batch[1]).square().mean())
            return losses[-1]

        schedule = fitting.Schedule(
            2 * fitting.CHECKPOINT_STEPS + 9, batch=16, n_uses=2, round_steps=60, learning_rate=0.2
        )
        fitting.fit(layer, example, loss_of, schedule, fitting.Hardware(), tmp_path / checkpoint, after_checkpoint)
        return layer.weight, losses

    def interrupt(n_steps):
        raise KeyboardInterrupt

    whole, losses = trained("whole")
    assert losses[-1] < 0.2 * losses[0]
    with pytest.raises(KeyboardInterrupt):
        trained("broken", interrupt)
    resumed, later_losses = trained("broken")
    assert len(later_losses) == fitting.CHECKPOINT_STEPS + 9
    assert torch.equal(resumed, whole)


def test_the_frame_loss_takes_any_phone_for_unknown_speech_and_skips_unlabelled_frames():
    scores = torch.randn(3, SILENCE + 1, generator=torch.Generator().manual_seed(0))
    chances = scores.softmax(dim=1)
    expected = -(chances[0, 5].log() + (1 - chances[1, SILENCE]).log()) / 3
    assert phones.frame_loss(scores, torch.tensor([5, ANY_PHONE, UNLABELLED])).item() == pytest.approx(
        expected.item(), 1e-4
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_the_8_bit_file_gives_what_the_network_does_at_any_length(name):
    torch.manual_seed(0)
    network, inputs = NETWORKS[name](), network_input(read_audio(EXAMPLES / "known.wav").samples[:48_000], "wide")
    small = Network(export(network, [inputs]), name)
    for n_frames in (37, len(inputs)):
        part = inputs[None, :n_frames].astype(np.float32)
        exact, found = fitting.Hardware().infer(network, part), small(part[None])
        assert found.shape == exact.shape
        assert np.linalg.norm(found - exact) < 0.1 * np.linalg.norm(exact)


@pytest.mark.parametrize("name", architectures.SPEAKER_NETWORKS)
def test_both_networks_together_take_at_most_a_fifth_of_a_gmac_for_a_second(name):
    with FlopCounterMode(display=False) as counter:
        for network in (NETWORKS[name](), NETWORKS["phones"]()):
            network.eval()(torch.zeros(1, 1, 100, 64))
    assert 0.1e9 < counter.get_total_flops() / 2 <= 0.2e9


@pytest.mark.parametrize(("name", "architecture"), [("voices", "resnet"), ("phones", "phones")])
def test_a_saved_network_is_restored_to_what_it_gave(name, architecture):
    saved, network = idiophone.load_model().networks[name], NETWORKS[architecture]()
    inputs = network_input(read_audio(EXAMPLES / "known.wav").samples[:48_240], "wide")[None].astype(np.float32)
    restore(network, saved.onnx, inputs[:, :100])
    found, expected = fitting.Hardware().infer(network, inputs), saved(inputs[None])
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)
    with pytest.raises(ValueError, match="another architecture"):
        restore(architectures.resnet_tdnn(), saved.onnx, inputs)
