"""Finding a pretrained speaker network, by a short name, in a file or on Hugging Face, and making it a system."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from idiophone.backend.fusion import MIN_SCALE, Fusion, cllr_weights, combine_fusions, restrict_fusion
from idiophone.core.errors import InputError, import_extra
from idiophone.core.files import PathLike
from idiophone.core.network import Network
from idiophone.core.terminal import tell
from idiophone.io.text import quoted, read_bytes, some
from idiophone.model.folder import INDEX
from idiophone.model.model import FUSED
from idiophone.model.recipe import Recipe, SystemChoice
from idiophone.systems.encoder import FBANKS, SpeakerEncoder, Toolkit
from idiophone.systems.kinds.embedding import UtteranceSettings
from idiophone.training.backend import BandTrials
from idiophone.training.plan import NETWORK

_HUB_NAME = re.compile(
    r"(?P<prefix>hf:)?(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?:@(?P<revision>[\w./-]+))?(?::(?P<file>.+\.onnx))?"
)
_FILE_SUFFIX = re.compile(r"\.[a-z][a-z0-9]{1,10}$", re.IGNORECASE)  # but not the end of a version, as in v1.5
_INPUT_NAMES = {"feats": "wespeaker", "feature": "3d-speaker"}  # as each toolkit's own exporter writes them
_TELEPHONE_CHANNELS = (40, 64)  # of WeSpeaker's 8 kHz recipes, whose files do not give their rate
_REFUSALS = {  # by the client's exception, the most particular first
    "GatedRepoError": "is gated: accept its terms on its Hugging Face page, and set HF_TOKEN",
    "RevisionNotFoundError": "has no such revision",
    "LocalEntryNotFoundError": "is not cached, and Hugging Face cannot be reached",
    "EntryNotFoundError": "has no such file",
    "RepositoryNotFoundError": "is neither a path here nor a repository on Hugging Face; a private one needs HF_TOKEN",
}
FEWEST_FRAMES = 70  # the least speech that is compared
MAX_CHANNELS = 128
MIN_FUSION_GAIN = 0.1  # of Cllr; less, on the trials that were fitted, does not carry over to new speakers


def with_pretrained(recipe: Recipe, source: PathLike, toolkit: str | None = None) -> tuple[Recipe, dict[str, Network]]:
    """Make the network at `source` a recipe's last system, in place of any like it. Also return it, by its name."""
    from idiophone.training.pooling import split_by_frame

    others = {key: choice for key, choice in recipe.systems.items() if choice.kind != NETWORK}
    if NETWORK in others:
        raise InputError(f"another system is already called {NETWORK!r}, which is the name of a pretrained network's")
    name, path = _locate(os.fspath(source))
    file = Network(read_bytes(path), os.fspath(source))
    n_channels = _n_channels(file)
    described = (choice.settings for choice in recipe.systems.values())
    given = next((own for own in described if isinstance(own, UtteranceSettings)), UtteranceSettings())
    front_end = _toolkit(file, toolkit, n_channels)
    settings = msgspec.structs.replace(given, toolkit=front_end, n_channels=n_channels, source=name)
    network, finding = split_by_frame(file, n_channels)
    shortest = np.random.default_rng(0).standard_normal((FEWEST_FRAMES, n_channels), np.float32)
    SpeakerEncoder(network, settings.encoder).embed(shortest)
    tell(finding)
    systems = {**others, NETWORK: SystemChoice(NETWORK, settings)}
    return replace(recipe, systems=systems), {settings.encoder.name: network}


def led_by_network(fusions: Mapping[str, Fusion], trials: BandTrials) -> dict[str, Fusion]:
    """Leave the ratio to a pretrained network, if there is one, unless the other systems clearly add to it."""
    if NETWORK not in fusions or not (others := [name for name in trials.scores if name != NETWORK]):
        return dict(fusions)
    targets = trials.trials.targets
    shares, signs = cllr_weights(targets, trials.trials.importance), np.where(targets, -1, 1)
    fused, alone = (shares @ np.logaddexp(0, signs * trials.log_ratios(fusions[name])) for name in (FUSED, NETWORK))
    if fused < (1 - MIN_FUSION_GAIN) * alone:
        return dict(fusions)
    parts = restrict_fusion(fusions[FUSED], others), fusions[NETWORK]
    return {**fusions, FUSED: combine_fusions(parts, np.array([MIN_SCALE, 1]), 0)}


def _locate(source: str) -> tuple[str, Path]:
    """Find the source's file, and what a model records of it. Nothing like a mistyped path is sent to the hub."""
    from idiophone.training.public import NETWORKS

    exists = os.path.exists  # Path.exists raises for a name that is too long
    if source in NETWORKS and (not exists(source) or exists(Path(source, INDEX))):
        public = NETWORKS[source]
        return f"{public.repository}@{public.revision}:{public.file}", public.fetch()
    if os.path.isdir(source):  # noqa: PTH112
        file = _only_onnx(source, [path.name for path in Path(source).iterdir()], os.sep)
        return file, Path(source, file)
    if exists(source):
        return Path(source).name, Path(source)
    named = _HUB_NAME.fullmatch(source)
    if named and (named["prefix"] or not (exists(named["owner"]) or _FILE_SUFFIX.search(named["repository"]))):
        return _from_hub(named["repository"], named["revision"], named["file"])
    hint = f"for a repository on Hugging Face, write hf:{source}" if named else f"the short names are {some(NETWORKS)}"
    raise InputError(f"{source}: no such file or folder; {hint}")


def _from_hub(repository: str, revision: str | None, file: str | None) -> tuple[str, Path]:
    hub, place = import_extra("huggingface_hub", "hub"), f"{repository}@{revision}" if revision else repository
    tell(f"Fetching {place} from Hugging Face")
    try:
        file = file or _only_onnx(place, _hub_files(hub, repository, revision), ":")
        path = Path(hub.hf_hub_download(repository, file, revision=revision))
    except InputError:
        raise
    except Exception as error:  # the client passes on those of whichever HTTP library its release uses
        kinds, line = {kind.__name__ for kind in type(error).__mro__}, str(error).strip().partition("\n")[0]
        unknown = f"is not a path here, and Hugging Face did not give it: {line or type(error).__name__}"
        raise InputError(f"{place}: {next((_REFUSALS[k] for k in _REFUSALS if k in kinds), unknown)}") from error
    commit = path.parents[file.count("/")].name  # the cache keeps each commit's files in a folder of its name
    return f"{repository}@{commit}:{file}", path


def _hub_files(hub: Any, repository: str, revision: str | None) -> list[str]:
    """List a repository's files, or those that are cached if the hub does not answer."""
    try:
        return hub.list_repo_files(repository, revision=revision)
    except Exception:
        with suppress(Exception):
            (cached,) = (own for own in hub.scan_cache_dir().repos if own.repo_id == repository)
            wanted = revision or "main"
            (commit,) = (own for own in cached.revisions if wanted in (own.commit_hash, *own.refs))
            return [file.file_path.relative_to(commit.snapshot_path).as_posix() for file in commit.files]
        raise


def _only_onnx(place: str, files: list[str], separator: str) -> str:
    found = sorted(file for file in files if file.endswith(".onnx"))
    if not found:
        raise InputError(f"{place}: holds no ONNX file; export the network with its toolkit, and give that file")
    if len(found) > 1:
        raise InputError(f"{place}: holds {some(found)}; name one, as in {place}{separator}{found[0]}")
    return found[0]


def _n_channels(network: Network) -> int:
    """Find the size of the fbank that the network takes."""
    shapes = [given.shape for given in network.session.get_inputs()]
    n_channels = shapes[0][2] if len(shapes) == 1 and len(shapes[0]) == 3 else None
    if not isinstance(n_channels, int) or not 0 < n_channels <= MAX_CHANNELS:
        raise InputError(f"{network.name}: must take one input of (batch, frames, mel channels), not {shapes}")
    return n_channels


def _toolkit(network: Network, given: str | None, n_channels: int) -> Toolkit:
    """Work out the network's front end. One that is `given` need only agree with any rate in the metadata."""
    toolkit = given or network.metadata.get("framework") or _INPUT_NAMES.get(network.session.get_inputs()[0].name)
    rate = network.metadata.get("sample_rate")
    if toolkit == "wespeaker" and not given:
        if not rate and n_channels in _TELEPHONE_CHANNELS:
            raise InputError(
                f"{network.name}: takes {n_channels} mel channels, as WeSpeaker's 8 kHz networks do, and does not give "
                "its rate: say --toolkit wespeaker-8k, or --toolkit wespeaker if it is for 16 kHz"
            )
        toolkit = "wespeaker-8k" if rate == "8000" else toolkit
    if toolkit not in FBANKS:
        cause = f"there is no front end for {quoted(toolkit)}" if toolkit else "nothing in it names its front end"
        raise InputError(f"{network.name}: {cause}; if it is {' or '.join(FBANKS)}, say so with --toolkit")
    if rate and rate != str(FBANKS[toolkit][2]):
        raise InputError(
            f"{network.name}: is for a sample rate of {quoted(rate)}, and {toolkit} is for {FBANKS[toolkit][2]}"
        )
    return cast(Toolkit, toolkit)
