"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from conftest import COMMAND, ROOT
from PIL import Image

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Other tests run these two, and check what they make.
OWN_TESTS = {"python.md", "devices.md"}
LESS_WORK = {
    r"esper-sim (sweep )?(?=--(?!version))": r"\g<0>--set rounds=2 ",
    r"rounds=\d+": "rounds=2",
    r"--minutes [\d.]+": "--minutes 0.08",
    r"(compare .*--episodes) \d+": r"\1 2",
    r"(record .*--episodes|--updates) \d+": r"\1 10",
}


def examples(text):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
    return [(language, textwrap.dedent(code)) for language, code in blocks]


def write_pets():
    stream = np.random.default_rng(0)
    for index in range(120):
        pixels = stream.integers(0, 128, (16, 16, 3), np.uint8)
        pixels[..., index % 2] += 127
        folder = Path("pets", ("cat", "dog")[index % 2])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.png")
    Image.fromarray(pixels).save("new.jpg")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_opens_with_an_example_and_all_its_examples_run(page):
    text = page.read_text()
    assert examples("".join(text.split("\n## ")[:2]))
    Path("scenes").symlink_to(ROOT / "scenes")
    write_pets()
    environment = os.environ | {"PATH": f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in [] if page.name in OWN_TESTS else examples(text):
        for pattern, replacement in LESS_WORK.items():
            code = re.sub(pattern, replacement, code)
        interpreter = ["bash", "-eu"] if language == "sh" else [sys.executable]
        subprocess.run([*interpreter, "-c", code], check=True, env=environment, timeout=200)


def test_every_link_has_its_file_and_its_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert not broken
