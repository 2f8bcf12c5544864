"""Make docs/report.png, the README's picture of a report. Needs the test extra, and Chromium on the PATH."""

import contextlib
import io
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import sync_playwright

import idiophone

ROOT = Path(__file__).resolve().parents[1]
MOST_BYTES = 150_000
# The page is too long for a README: keep its result, its timeline and its weightiest phone.
EXCERPT = """
main > :not(h1, .result, .pair, .scale, .together:has(#timeline), .card), .card ~ .card, .charts, figcaption, footer {
  display: none;
}
body { padding: 1.25rem 1.25rem 0.25rem; }
"""

with TemporaryDirectory() as folder, sync_playwright() as driver, contextlib.chdir(ROOT):
    report = Path(folder, "report.html")
    idiophone.compare("examples/known.wav", "examples/questioned.m4a", report=report)
    page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(device_scale_factor=1.1)
    page.goto(report.as_uri())
    page.add_style_tag(content=EXCERPT)
    for player in page.locator("audio:visible").all():  # so that each shows its length
        player.evaluate("a => new Promise(done => { a.oncanplaythrough = done; a.preload = 'auto'; a.load(); })")
    picture = Image.open(io.BytesIO(page.locator("body").screenshot())).convert("RGB")

packed = io.BytesIO()
picture.quantize(128, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE).save(packed, "PNG", optimize=True)
if packed.tell() > MOST_BYTES:
    raise SystemExit(f"the picture has {packed.tell():,} bytes, over the limit of {MOST_BYTES:,}")
(ROOT / "docs" / "report.png").write_bytes(packed.getvalue())
