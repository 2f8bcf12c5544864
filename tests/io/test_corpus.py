import math
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from idiophone.core.errors import InputError
from idiophone.core.records import Recording
from idiophone.io.corpus import metadata_warnings, read_corpus, write_manifest

CLEAN = "id,path,speaker,sex,start,end,channel,role\n007,audio/a.wav,Zoë,f,1.5,3,2,known\nb,b c.wav,Bob,m,,,,\n"


def make(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def manifest(folder, content):
    return read_corpus(make(folder, {"list.csv": content}) / "list.csv")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", ",,\n", "\n,,,,\n")),
        *(CLEAN.replace(",", separator) for separator in ("\t", ";", "|", " , ")),
        "sep=;\n" + CLEAN.replace(",", ";").replace("1.5", "1,5"),
        "Recordings by id and path,,\n\n" + CLEAN,
        CLEAN.replace("id,path,speaker,sex,start", "ID,File name,Speaker ID,Gender,Start (s)").replace(
            ",f,", ",Female,"
        ),
        CLEAN.replace("1.5,3,2", "0:01.5,00:00:03,2.0").replace("m,,,", "M,NA,N/A,-"),
        CLEAN.replace("audio/a", "audio\\a").replace("Bob", '"Bob"').replace(",,,,", ""),
        CLEAN.replace("a.wav", "a.wav#channel=B").replace(",2,", ",,"),
        CLEAN.replace("known", "Known "),
        CLEAN + "# the end\n" + CLEAN.split("\n")[0],
    ],
)
def test_a_manifest_however_it_was_saved(tmp_path, content):
    assert manifest(tmp_path, content) == [
        Recording("007", tmp_path / "audio/a.wav", "Zoë", None, "f", 2, ((1.5, 3),), columns={"role": "known"}),
        Recording("b", tmp_path / "b c.wav", "Bob", sex="m"),
    ]


def test_quotes_in_unquoted_tsv_are_text(tmp_path):
    recordings = manifest(tmp_path, 'id\tpath\ttext\na\ta.wav\t"Go," she said\nb\tb.wav\t"No\n')
    assert [recording.text for recording in recordings] == ['"Go," she said', '"No']


def test_a_duration_ends_a_span_that_has_a_start(tmp_path):
    recordings = manifest(tmp_path, "id,path,start,duration\na,a.wav,1,2.5\nb,b.wav,,4\n")
    assert [recording.spans for recording in recordings] == [((1, 3.5),), ()]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("id,path\n", "no recordings"),
        ("a,a.wav\n", "needs a header row with the columns id and path"),
        (b"PK\3\4\0\0", "not a text file"),
        ("id,path,path\n", "two columns are called 'path'"),
        ("id,path\na,a.wav\n\na,b.wav\n", "line 4: the id 'a' is already on line 2"),
        ("id,path\na,\n", "line 2: the path is empty"),
        ("id,path,start\na,a.wav,1,5\n", "line 2: more cells"),
        ('id,path\na,a.wav\nb,"b.wav\nc,c.wav\n', "quote .* after line 2"),
        ('id,path,start,end\na,a.wav,0.5,"1,200"\n', "line 2: 1,200 is ambiguous"),
        ("id,path,sex\na,a.wav,1\n", "line 2: sex '1'"),
        ("id,path,channel\na,a.wav,phone\n", "line 2: .*channel_type"),
    ],
)
def test_bad_manifests(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"list.csv.*{cause}"):
        manifest(tmp_path, content)


names = st.text("ab é,;\"'=+-@#\t\n<>./1", min_size=1, max_size=6).filter(lambda name: name == name.strip())
spans = st.sampled_from([(), ((0.25, 7.0),), ((2.0, math.inf),), ((0.0, 1.5), (3.0, math.inf))])


@given(st.dictionaries(names, st.tuples(st.none() | names, spans, names), min_size=1), st.sampled_from(["csv", "tsv"]))
def test_a_written_manifest_reads_back(tmp_path_factory, rows, extension):
    folder = tmp_path_factory.getbasetemp()
    base = Recording("", folder / "x/a b.wav", session="1", sex="f", channel=2, alignment=folder.parent / "a.ctm")
    recordings = [
        replace(base, id=name, speaker=speaker, spans=spans, text=text, columns={"model": text})
        for name, (speaker, spans, text) in rows.items()
    ]
    write_manifest(recordings, folder / f"list.{extension}")
    assert read_corpus(folder / f"list.{extension}") == recordings


def test_one_name_in_two_spellings_is_never_two(tmp_path):
    rows = "id,path,speaker,session\na,a.wav,Zoë Li,May\nb,b.wav,Zoe\u0308\u00a0Li,June\nc,c.wav,Bob,may\n"
    (path := tmp_path / "m.csv").write_text(rows, "utf-8")
    assert [row.speaker for row in read_corpus(path)] == ["Zoë Li", "Zoë Li", "Bob"]
    for row, cause in (("bob,June", "speaker 'bob'.*line 4"), ("Bob,May", "session 'May'.*line 4")):
        path.write_text(f"{rows}d,d.wav,{row}\n", "utf-8")
        with pytest.raises(InputError, match=f"line 5: the {cause}"):
            read_corpus(path)


def test_a_formula_is_written_as_text(tmp_path):
    write_manifest([Recording("=SUM(A1)", tmp_path / "a.wav")], tmp_path / "list.csv")
    assert (tmp_path / "list.csv").read_text() == "id,path\n'=SUM(A1),a.wav\n"


def test_what_a_corpus_leaves_unsaid_is_named():
    rows = [Recording(name, Path(f"{name}.wav"), "ann") for name in "ab"]
    assert [warning.split()[1] for warning in metadata_warnings(rows)] == ["sessions", "sexes"]
    assert not metadata_warnings([replace(row, session="march", sex="f") for row in rows])


def test_speaker_folders(tmp_path):
    names = ["ann/x.WAV", "ann/x.flac", "ann/y.m4a", "ann/._y.m4a", "ann/y.txt", "bob/day 1/x.wav", ".git/z.wav"]
    (make(tmp_path, dict.fromkeys(names, "")) / "ann/loop").symlink_to(tmp_path)
    assert [(row.id, row.speaker, row.session) for row in read_corpus(tmp_path)] == [
        ("ann/x.WAV", "ann", "x"),
        ("ann/x.flac", "ann", "x"),
        ("ann/y", "ann", "y"),
        ("bob/day 1/x", "bob", "day 1"),
    ]


@pytest.mark.parametrize("level", ["", "dev", "dev/84", "dev/84/12"])
def test_librispeech_at_any_level(tmp_path, monkeypatch, level):
    files = {"dev/84/12/84-12-0.flac": "", "dev/84/12/84-12.trans.txt": "84-12-0 GO ON\n"}
    make(tmp_path, files | {"SPEAKERS.TXT": ";ID |SEX| SUBSET\n84  | F | dev | 8.0 | |A|B\n"})
    monkeypatch.chdir(tmp_path / level)
    path = Path("dev/84/12/84-12-0.flac").relative_to(level)
    assert read_corpus(".") == [Recording("84-12-0", path, "84", "12", "f", text="GO ON")]


def test_a_kaldi_folder(tmp_path):
    files = {
        "wav/a b.wav": "",
        "data/dev/wav.scp": "r1\twav/a b.wav\r\nr2 sph2pipe -f wav -t 10:20 /x.sph |\r\n",
        "data/dev/segments": "u1 r1 0.5 2\nu2 r1 3 -1 1\nu3 r2 1 2\n",
        "data/dev/utt2spk": "u1 ann\nu2 bob\nu3 bob\n",
        "data/dev/spk2gender": "ann f\n",
        "data/dev/text": "u1 hello there\nu2\n",
        "data/dev/utt2uniq": "u3 u2\n",
    }
    assert read_corpus(make(tmp_path, files) / "data/dev") == [
        Recording("u1", tmp_path / "wav/a b.wav", "ann", "r1", "f", None, ((0.5, 2),), "hello there"),
        Recording("u2", tmp_path / "wav/a b.wav", "bob", "r1", None, 2, ((3, math.inf),)),
        Recording("u3", tmp_path / "/x.sph", "bob", "r1", spans=((11, 12),)),
    ]


@pytest.mark.parametrize(
    ("command", "channel"),
    [
        ("/opt/kaldi/sph2pipe -f wav -p -c 2 '/d/a b' |", 2),
        ("sph2pipe -f wav -c 1 '/d/a b' | sox -t wav - -r 16000 -t wav -|", 1),
        ("flac -c -d -s '/d/a b' |", None),
        ("sox  '/d/a b' -r 16k -b16 -t wav - remix 2 |", 2),
        ("ffmpeg -v 8 -i '/d/a b' -f wav -acodec pcm_s16le - |", None),
        ('cat "/d/a b" |', None),
    ],
)
def test_common_pipes_are_understood(tmp_path, command, channel):
    (recording,) = read_corpus(make(tmp_path, {"wav.scp": f"r {command}\n"}))
    assert (recording.path, recording.channel) == (tmp_path / "/d/a b", channel)  # on its drive, if it has one


@pytest.mark.parametrize(
    "command",
    [
        "touch ran |",
        "cat a.wav; touch ran |",
        "sox a.wav -t wav - speed 0.9 |",
        "ffmpeg -ss 5 -i a.wav - |",
        "cat 'a |",
        "|",
    ],
)
def test_other_pipes_are_refused_and_never_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"wav\.scp, line 1: commands are never run"):
        read_corpus(make(tmp_path, {"wav.scp": f"r {command}\n"}))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("wav.scp", "r a.wav\nr b.wav", "line 2: 'r' is listed twice"),
        ("wav.scp", "r a.ark:12", "archive"),
        ("segments", "u gone 0 1", "'gone' is not in wav.scp"),
        ("segments", "u r 2 1", "end after it starts"),
        ("utt2spk", "r", "two words"),
    ],
)
def test_bad_kaldi_folders(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_corpus(make(tmp_path, {"wav.scp": "r a.wav"} | {name: text}))


@given(
    st.lists(st.sampled_from(["sox", "cat", "sph2pipe", "-c", "-t", "2", "1:", "wav", "-", "a", "|", "'"]), max_size=8)
)
def test_a_pipe_yields_one_of_its_words_or_is_refused(tmp_path_factory, words):
    folder = make(tmp_path_factory.mktemp("kaldi"), {"wav.scp": f"r {' '.join(words)} |"})
    try:
        assert read_corpus(folder)[0].path.name in " ".join(words)
    except InputError as error:
        assert "line 1" in str(error)


def test_the_public_kaldi_folder(shared, tmp_path):
    source = shared / "formats/kaldi_data"
    with pytest.raises(InputError, match="never run"):  # its commands make tones and name no file
        read_corpus(source)
    files = {path.name: path.read_text() for path in source.iterdir()}
    files["wav.scp"] = "".join(f"{line.split()[0]} a.wav\n" for line in files["wav.scp"].splitlines())
    recordings = read_corpus(make(tmp_path, files))
    assert [recording.sex for recording in recordings] == ["f", "m", "f"]
    assert (recordings[0].spans, recordings[0].text[:10]) == (((1.0, 20.89),), "SIR EDWARD")


def test_a_folder_lists_raw_telephony_files(tmp_path):
    for name in ("a.ul", "b.AL", "c.sln16", "notes.txt"):
        (tmp_path / name).write_bytes(b"x")
    assert [recording.id for recording in read_corpus(tmp_path)] == ["a", "b", "c"]
