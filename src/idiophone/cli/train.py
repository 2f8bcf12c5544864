"""The `train` command."""

from pathlib import Path

from idiophone.cli.common import Output
from idiophone.core.progress import tell


def train(manifest: Path, /, *, output: Output, system: list[str] | None = None, recipe: Path | None = None) -> None:
    """Fit systems, fusion and calibration to your own speakers. An interrupted run goes on where it stopped.

    Parameters
    ----------
    manifest
        The recordings, with their speakers: a manifest, or a speaker, LibriSpeech or Kaldi folder.
    output
        The folder for the model.
    system
        A system to train. Repeat it for several; without it, those of the recipe are trained.
    recipe
        A TOML file of settings.
    """
    from idiophone.jobs.train import train

    model = train(manifest, output, systems=system or (), recipe=recipe)
    tell(f"Saved {', '.join(model.recipe.systems)} for the {' and '.join(model.bands)} band in {output}")
