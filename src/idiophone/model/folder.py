"""A model on disk: `model.json`, and the safetensors and ONNX files that it names.

Each file is named after its content, and the index is written last. So a folder always holds one whole model, even
if saving over it is interrupted.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import compress
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
import safetensors.numpy

from idiophone.backend.format1 import Format1Fusion, Format1Measures
from idiophone.backend.fusion import Fusion
from idiophone.backend.normalisation import NormalisedSystem, cohort_from_arrays, cohort_to_arrays
from idiophone.backend.quality import QualityMeasures
from idiophone.core.arrays import Arrays, arrays_to_bytes, digest, flatten, grouped
from idiophone.core.checks import Settings, checked, parse_settings
from idiophone.core.errors import InputError
from idiophone.core.files import PathLike, Paths, check_output_folder, write_atomically
from idiophone.core.network import Network
from idiophone.features.fbank import Band
from idiophone.io.text import read_bytes
from idiophone.model.model import FORMAT_VERSION, FUSED, BandModel, Model, Provenance
from idiophone.model.recipe import Recipe, recipe_from
from idiophone.systems.base import PicklesFields, System
from idiophone.systems.encoder import frame_level_encoder

INDEX = "model.json"
BUILT_IN = Path(__file__).parent / "english"
EARLIER_BUILT_IN = BUILT_IN.with_name("english-1")  # of format 1, so that the pages made with it can be repeated
_FILE_NAME = r"^[a-z]+-([0-9a-f]{16})\.(onnx|safetensors)$"
FileName = Annotated[str, msgspec.Meta(pattern=_FILE_NAME)]


class _Index(Settings, frozen=True):
    format_version: int
    recipe: dict[str, Any]
    inventory: tuple[str, ...]
    networks: dict[str, FileName]
    bands: dict[Band, FileName]
    provenance: Provenance


def system_to_arrays(system: System) -> Arrays:
    return {
        "columns": np.frombuffer(msgspec.json.encode(system.columns), np.uint8),
        **flatten({"own": system.parameters}),
    }


def system_from_arrays(recipe: Recipe, name: str, arrays: Arrays, networks: Mapping[str, Network]) -> System:
    columns = tuple(msgspec.json.decode(arrays["columns"].tobytes()))
    return recipe.systems[name].restore(columns, grouped(arrays).get("own", {}), networks)


def _band_to_arrays(band: BandModel) -> Arrays:
    fusions = {
        name: {
            **flatten({"weights": dict(fusion.weights)}),
            "coefficients": fusion.coefficients,
            "centres": fusion.centres,
            "condition_range": fusion.condition_range,
            **({"faded": np.isin([*fusion.weights], [*fusion.faded])} if isinstance(fusion, Format1Fusion) else {}),
            "bounds": np.array(fusion.bounds),
        }
        for name, fusion in band.fusions.items()
    }
    systems = {name: system_to_arrays(normalised.system) for name, normalised in band.systems.items()}
    cohorts = {name: cohort_to_arrays(normalised.cohort) for name, normalised in band.systems.items()}
    parts = {"systems": systems, "cohorts": cohorts, "fusions": fusions}
    plain = {"usual": band.measures.reference, "population": band.population}
    return flatten(plain | {name: flatten(part) for name, part in parts.items()})


def _band_from_arrays(band: Band, arrays: Arrays, saved: "_SavedBands") -> BandModel:
    groups, recipe, networks = grouped(arrays), saved.recipe, saved.networks
    parts = {name: grouped(groups.get(name, {})) for name in ("systems", "cohorts", "fusions")}
    systems, fusions = {}, dict[str, Fusion]()
    for name in recipe.systems:
        system = system_from_arrays(recipe, name, parts["systems"][name], networks)
        systems[name] = NormalisedSystem(system, cohort_from_arrays(parts["cohorts"].get(name, {})))
    for name, own in parts["fusions"].items():
        weights = {key: own[f"weights/{key}"] for key in (recipe.systems if name == FUSED else [name])}
        centres = own.get("centres", np.zeros_like(own["coefficients"][1:]))  # format 1 has none
        bounds = tuple(own["bounds"].tolist())
        fusions[name] = Fusion(weights, own["coefficients"], centres, own["condition_range"], bounds)
        if "faded" in own:
            fusions[name] = Format1Fusion(**vars(fusions[name]), faded=frozenset(compress(weights, own["faded"])))
    measures = QualityMeasures(band, groups["usual"])
    if saved.format_version == 1:
        measures = Format1Measures(band, groups["usual"], frame_level_encoder(networks))
    return BandModel(systems, fusions, measures, groups.get("population", {}))


@dataclass(frozen=True, eq=False)
class _SavedBands(PicklesFields, Mapping[Band, BandModel]):
    """A model's bands as they were saved. Each is unpacked when first used, since most runs need only one."""

    files: Mapping[Band, tuple[Path, bytes]]
    recipe: Recipe
    networks: Mapping[str, Network]
    format_version: int

    @cached_property
    def _unpacked(self) -> dict[Band, BandModel]:
        return {}

    def __getitem__(self, band: Band) -> BandModel:
        if band not in self._unpacked:
            path, content = self.files[band]
            try:
                self._unpacked[band] = _band_from_arrays(band, safetensors.numpy.load(content), self)
            except (KeyError, safetensors.SafetensorError) as error:
                raise InputError(f"{path}: does not fit the settings in {INDEX}: {error}") from error
        return self._unpacked[band]

    def __contains__(self, band: object) -> bool:
        return band in self.files

    def __iter__(self) -> Iterator[Band]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)


def check_destination(folder: PathLike, inputs: Paths = ()) -> None:
    """Refuse, before any work is done, to save where something other than an earlier model would be overwritten."""
    check_output_folder(folder, inputs)
    if (target := Path(folder).resolve() / INDEX).exists():
        _read_index(target.parent)


def _files(model: Model) -> dict[str, bytes]:
    """Serialise a model: the content of its files by name, with the index last."""
    files = {}

    def put(stem: str, content: bytes, suffix: str) -> str:
        files[name := f"{stem}-{digest(content)[:16]}.{suffix}"] = content
        return name

    networks = {name: put("network", network.onnx, "onnx") for name, network in model.networks.items()}
    bands = {
        band: put(band, arrays_to_bytes(_band_to_arrays(band_model)), "safetensors")
        for band, band_model in model.bands.items()
    }
    index = _Index(model.format_version, model.recipe.to_values(), model.inventory, networks, bands, model.provenance)
    return files | {INDEX: msgspec.json.format(msgspec.json.encode(index), indent=1) + b"\n"}


def saved_digest(model: Model) -> str:
    """Compute the digest that a saved copy would have. A model changed in memory carries that of its source."""
    return digest(_files(model)[INDEX])


def save_model(model: Model, folder: PathLike) -> None:
    """Write a model, in place of any that the folder holds."""
    check_destination(folder)
    folder = Path(folder).resolve()
    files = _files(model)
    for name, content in files.items():
        write_atomically(folder / name, content)
    for path in folder.iterdir():
        if re.match(_FILE_NAME, path.name) and path.name not in files:
            with suppress(OSError):
                path.unlink()


def _read_index(folder: Path) -> tuple[_Index, str]:
    if not (folder / INDEX).is_file():
        cause = f"it has no {INDEX}" if folder.is_dir() else f"name a folder that holds {INDEX}"
        raise InputError(f"{folder}: not a model: {cause}")
    content = read_bytes(folder / INDEX)
    try:
        values = msgspec.json.decode(content, type=dict)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(f"{folder / INDEX}: not a model's index: {error}") from error
    if values.get("format_version", FORMAT_VERSION) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{folder}: has model format {values['format_version']!r}, and this release reads formats up to "
            f"{FORMAT_VERSION}: upgrade idiophone"
        )
    return parse_settings(values, _Index, f"{folder / INDEX}: not a model's index"), digest(content)


@checked
def load_model(source: PathLike | Model | None = None) -> Model:
    """Load the model in a folder, or the built-in English one. A Model is returned as it is."""
    if isinstance(source, Model):
        return source
    return _built_in(BUILT_IN) if source is None else _load(Path(source), str(source))


def built_in_model(model_digest: str) -> Model | None:
    """Find the built-in model of this or an earlier release that has this digest."""
    return next(
        (_built_in(folder) for folder in (BUILT_IN, EARLIER_BUILT_IN) if _read_index(folder)[1] == model_digest), None
    )


@cache
def _built_in(folder: Path) -> Model:
    return _load(folder, "the built-in model")


def _load(folder: Path, name: str) -> Model:
    index, index_digest = _read_index(folder)

    def verified(file: str) -> bytes:
        content = read_bytes(folder / file)
        if digest(content)[:16] not in file:
            raise InputError(f"{folder / file}: is damaged: its content is not what was saved")
        return content

    recipe = recipe_from(index.recipe, str(folder / INDEX))
    networks = {key: Network(verified(file), str(folder / file)) for key, file in index.networks.items()}
    files = {band: (folder / file, verified(file)) for band, file in index.bands.items()}
    bands, source = _SavedBands(files, recipe, networks, index.format_version), (name, index_digest, folder.absolute())
    return Model(recipe, index.inventory, networks, bands, index.provenance, *source, (), index.format_version)
