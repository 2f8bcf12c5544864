import ast
import sys
import zipfile
from importlib.metadata import PathDistribution, packages_distributions
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    (path,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    with zipfile.ZipFile(path) as opened:
        yield opened


def test_the_wheel_is_small_and_holds_the_whole_package(wheel):
    assert Path(wheel.filename).stat().st_size < 40e6
    files = [path for path in (ROOT / "src/idiophone").rglob("*.*") if "__pycache__" not in path.parts]
    assert {path.relative_to(ROOT / "src").as_posix() for path in files} == {
        name for name in wheel.namelist() if ".dist-info/" not in name
    }


def test_the_core_needs_no_torch_and_declares_what_it_imports(wheel):
    folder = next(each for each in zipfile.Path(wheel).iterdir() if each.name.endswith(".dist-info"))
    required = [Requirement(each) for each in PathDistribution(folder).requires]
    core = {canonicalize_name(each.name) for each in required if each.marker is None}
    assert not core & {"torch", "distributed", "pocketsphinx", "huggingface-hub"}
    imported = set()
    for name in wheel.namelist():
        # Only `serve` and a postgresql:// URL import these, after asking for their extras.
        if name.endswith(".py") and not name.startswith(("idiophone/service/", "idiophone/store/postgres")):
            for node in ast.parse(wheel.read(name)).body:  # an extra is imported only inside a function
                if isinstance(node, ast.Import | ast.ImportFrom):
                    imported |= {(getattr(node, "module", None) or each.name).split(".")[0] for each in node.names}
    owners = packages_distributions()
    outside = imported - {"idiophone", *sys.stdlib_module_names}
    assert {each for each in outside if not core & set(map(canonicalize_name, owners.get(each, [])))} == set()
