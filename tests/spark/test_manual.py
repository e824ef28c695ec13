"""The manual's examples run."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from warehouses import read, succeed, write_rows

ROOT = Path(__file__).parents[2]
PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("jobs", "circles", "fusion", "features", "graphs", "updates")),
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def folder(spark, edges_file, labels_file, tmp_path_factory):
    """The files that the examples name."""
    folder, users = tmp_path_factory.mktemp("manual"), range(600)
    shutil.copy(edges_file, folder / "follows.csv")
    shutil.copy(labels_file, folder / "labels.csv")
    files = {
        "tags": ("user_id,tag", [(u, f"club {u % 4}") for u in users]),
        "volunteers": ("user_id,label", [(u, "volunteer") for u in range(0, 80, 4)]),
        "lists": ("ego,circle,member", [(0, "work", u) for u in range(4, 40, 4)]),
        "words": ("user_id,feature,value", [(u, f"w{u % 4}", 1) for u in users]),
        "posts": ("account_id,text", [(u, f"w{u % 4} x{n}") for u in users for n in range(10)]),
        "accounts": ("user_id,network,account_id", [(u, "twitter", u) for u in users]),
        "followed": ("src,dst", [(700, 4)]),
        "unfollowed": ("src,dst", []),
        "changed": ("user_id", [(0,), (1,)]),
        "leavers": ("user_id", [(5,)]),
    }
    for name, (header, rows) in files.items():
        write_rows(folder / f"{name}.csv", header, rows)
    (folder / "people.toml").write_text(blocks("docs/features.md", "toml")[0])
    return folder


def test_the_commands_run_in_order_and_the_tables_can_be_read(spark, folder, monkeypatch):
    text = "".join((ROOT / page).read_text() for page in PAGES)
    commands = dict.fromkeys(re.findall(r"^    coterie ((?!demo)[^#\n]*)", text, re.MULTILINE))
    assert len(commands) > 12
    for command in commands:
        # Spark's working folder is not Python's.
        words = [
            re.sub(r"^(\w+=)?(\w+\.\w+|warehouse|fused|voted|volunteers)$", rf"\1{folder}/\2", word)
            for word in shlex.split(command)
        ]
        quick = ["--splits=2", "--shares=0.5", "--methods=coterie", "--comparisons=models"]
        succeed(*words, *quick * (words[0] == "evaluate"))

    monkeypatch.chdir(folder)
    names, out = {}, folder / "warehouse"
    for block in blocks("docs/tables.md", "python"):
        exec(block, names)
    assert names["best"].count() == names["sizes"].iloc[:, 1].sum() == 599
    assert len(names["edges"]) == len(read(out, "edge_dimensions")) and names["weights"].height
    assert {row._change_type for row in names["changed"].where("user_id = 5").collect()} == {
        "delete"
    }

    for statement in (
        blocks("docs/updates.md", "sql")[0].replace("/data", str(folder)).split(";")[:-1]
    ):
        spark.sql(statement)
    assert "undone" not in succeed("update", add=folder / "followed.csv", out=out)
