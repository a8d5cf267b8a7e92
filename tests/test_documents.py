"""What the README, the manual and the examples show is what happens."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from previse.cli.app import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_page(page, request, tmp_path, monkeypatch, capsys):
    """Python blocks run in turn, and commands must succeed and print any lines shown under them."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path / page.parent.relative_to(ROOT) if "examples" in page.parts else tmp_path)
    namespace = {}
    for code in blocks(page, "python"):
        if code.startswith("# examples/"):
            name, text = code[2:].split("\n", 1)
            assert text in (ROOT / name).read_text(encoding="utf-8")
        else:
            if '"DATA"' in code:
                monkeypatch.setenv("DATA", str(request.getfixturevalue("real_data")))
            exec(code, namespace)
    for program, command, shown in re.findall(
        r"^\$ (python|.*?previse) (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M
    ):
        if program == "python":
            runpy.run_path(command)
            continue
        if "$DATA" in command:
            command = command.replace("$DATA", request.getfixturevalue("real_data").as_posix())
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(command))
        assert stopped.value.code == 0
        printed = capsys.readouterr().out
        assert all(part in printed for part in shown.split("...\n"))
    for link in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()
