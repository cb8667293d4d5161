"""Draw docs/images/report.png: a printed report. It needs Chromium and Poppler's pdftoppm."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageOps

from diagnosis import diagnose
from scenarios import reports
from simulator import Wheel

wheel = Wheel(rpm=500)
wheel.inject(kind="outer", width_mm=0.4, depth_mm=0.1)
section = reports.of_verdict("Rear left wheel", diagnose(recording := wheel.read(6)), recording)
section = section.add_details({"Serial number": "W-1001", "Operator": "Shift A"})
with TemporaryDirectory() as directory:
    reports.write_page([section], page := Path(directory, "report.html"))
    flags = "--headless --no-sandbox --disable-background-networking --no-pdf-header-footer"
    flags += " --user-data-dir=profile --print-to-pdf=report.pdf"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    subprocess.run(["chromium", *flags.split(), offline, page.as_uri()], cwd=directory, check=True)
    subprocess.run(
        ["pdftoppm", "-r", "85", "-png", "report.pdf", "page"], cwd=directory, check=True
    )
    paths = sorted(Path(directory).glob("page-*.png"))
    pages = [ImageOps.expand(Image.open(path), 1, "gray") for path in paths]
sheet = Image.new("RGB", (sum(page.width for page in pages), pages[0].height))
for index, image in enumerate(pages):
    sheet.paste(image, (index * image.width, 0))
sheet.quantize(128).save(Path(__file__).parents[1] / "images" / "report.png", optimize=True)
