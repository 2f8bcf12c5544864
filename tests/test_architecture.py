import ast
from pathlib import Path

import idiophone

LAYERS = """core formats augmentation features phones networks gmm units systems measures backend model training store
    experiments report jobs cli""".split()  # noqa: SIM905
PACKAGE = Path(idiophone.__file__).parent


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}".split(".") for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name.split(".") for each in node.names)


def test_imports_point_back_along_the_data_and_only_networks_needs_torch():
    wrong = []
    for path in PACKAGE.glob("*/**/*.py"):
        layer = path.relative_to(PACKAGE).parts[0]
        allowed = {*LAYERS[: LAYERS.index(layer) + 1], "__version__"} - ({"networks"} - {layer})
        for parts in imports_of(path):
            if (parts[0] == "idiophone" and parts[1] not in allowed) or (parts[0] == "torch" and layer != "networks"):
                wrong.append(f"{path.relative_to(PACKAGE)} imports {'.'.join(parts)}")
    assert not wrong


def test_every_public_name_exists_and_is_documented():
    reference = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")
    for name in idiophone.__all__:
        assert getattr(idiophone, name).__doc__
        assert f"`{name}" in reference
