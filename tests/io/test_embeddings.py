import io
import struct

import numpy as np
import pytest

from idiophone.core.errors import InputError
from idiophone.io.embeddings import read_embeddings

IDS, VECTORS = ["ann", "007"], np.array([[0.5, -1.25, 2], [1, 0.25, -3]])


def npz(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def ark(kind, dtype):
    header = b" \0B" + kind + b" \4" + struct.pack("<i", 3)
    return b"".join(
        name.encode() + header + row.astype(dtype).tobytes() for name, row in zip(IDS, VECTORS, strict=True)
    )


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "vectors").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_embeddings(tmp_path / "vectors")

    return read


LAYOUTS = {
    "kaldi text": "ann  [ 0.5 -1.25 2 ]\n007  [ 1 0.25 -3 ]\n",
    "pandas": ",0,1,2\nann,0.5,-1.25,2\n007,1,0.25,-3\n",
    "spaced commas": "ann, 0.5, -1.25, 2\n007, 1, 0.25, -3\n",
    "semicolons": "Run 7\r\nid;d1;d2;d3\r\nann;0,5;-1,25;2\r\n;;;\r\n007;1;0,25;\N{MINUS SIGN}3\r\n",
    "decimal commas": "ann 0,5 -1,25 2\n007 1 0,25 -3",
    "floats": ark(b"FV", "<f4"),
    "doubles": ark(b"DV", "<f8"),
    "matrix": npz(embeddings=VECTORS, ids=IDS),
    "byte ids": npz(x=VECTORS, names=np.array(IDS, "S")),
    "arrays": npz(**dict(zip(IDS, VECTORS[:, None], strict=True))),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_vectors(read, layout):
    found = read(LAYOUTS[layout])
    assert found.ids == IDS and found.vectors.tolist() == VECTORS.tolist()


REFUSED = {
    "holds no embeddings": "",
    "more than one embedding for 'a;'": "a;,1,3\na;,2,4",
    "'a' has 2 numbers, unlike 'b'": "a 1 3\nb 2",
    "line 2 needs an id and then numbers": "a 1 3\nb 2 x",
    "line 1 needs an id and then numbers": "a,1,,3,4\nb,1,2,3,4",
    "finite and not all 0, unlike 'a', 'b', 'c'": "a 1 nan\nb 0 0\nc 1e99 1",
    "cut short in the embedding of '007'": ark(b"FV", "<f4")[:-1],
    "other than a Kaldi vector": ark(b"FM", "<f4"),
    "not a NumPy archive of numbers": npz(ids=np.array(IDS, object), embeddings=VECTORS),
    "not a NumPy archive": npz(ids=IDS, embeddings=VECTORS)[:-30],
    "'embeddings' is not one vector": npz(embeddings=VECTORS),
    "one array, with no ids": b"\x93NUMPY\1\0",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_named_with_its_cause(read, cause):
    with pytest.raises(InputError, match=f"vectors: .*{cause}"):
        read(REFUSED[cause])
