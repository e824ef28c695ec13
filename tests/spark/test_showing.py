import re
from html.parser import HTMLParser

import pytest

from graphs import cliques_around
from warehouses import fail, fingerprint, read, succeed, write_rows

HOSTILE = "<script>alert(1)</script>$x^$"


@pytest.fixture(scope="module")
def folder(spark, tmp_path_factory):
    """Every stage, on users, tags and labels that would be markup if they were not escaped."""
    folder, groups = tmp_path_factory.mktemp("shown"), (range(1, 9), range(11, 19))
    name = {user: f"<b>{user}" for user in range(20)}
    edges = [(name[a], name[b]) for a, b in cliques_around(0, *groups)]
    write_rows(folder / "e.csv", "src,dst", edges)
    facts = [
        (name[u], text)
        for text, users in zip((HOSTILE, "plain\x1b[2J"), groups, strict=True)
        for u in users
    ]
    write_rows(folder / "t.csv", "user_id,tag", facts)
    write_rows(folder / "l.csv", "user_id,label", facts[1:])
    write_rows(folder / "s.csv", "user_id,x", [(name[u], u) for u in range(2, 20)])
    inputs = {"edges": folder / "e.csv", "tags": folder / "t.csv", "labels": folder / "l.csv"}
    sources = [f"<i>={folder / 's.csv'}", f"graph={folder / 'e.csv'}"]
    succeed("run", **inputs, source=sources, out=folder / "out")
    return folder / "out"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_the_report_stands_alone_and_keeps_text_as_text(folder, tmp_path):
    before = fingerprint(folder)
    succeed("report", out=folder, file=tmp_path / "page.html")
    page = Page((tmp_path / "page.html").read_text())
    assert page.tags.count("script") == 1 and not {"b", "i"} & set(page.tags)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    titles = ["Degrees", "Convergence", "Calibration", "Friends of <b>0", "Who has which sources"]
    assert {HOSTILE, "<i> + graph", "Dimensions that drive each label", *titles} <= set(page.texts)
    assert fingerprint(folder) == before


def test_an_explanation_adds_up_to_the_published_scores(folder):
    text = succeed("explain", "<b>1", out=folder)
    assert "\x1b" not in text and "(missing, and filled in)" in text and "changes to" not in text
    for table, part in zip(
        ("predictions", "fused_predictions"), re.split("Labels|Fused", text)[1:], strict=True
    ):
        (score,) = read(folder, table).query("user_id == '<b>1' and predicted").score
        terms = [float(term) for term in re.findall(r"^ +([-+]\d\.\d{4})  ", part, re.MULTILINE)]
        assert HOSTILE in part and len(terms) > 2 and sum(terms) == pytest.approx(score, abs=1e-3)
    assert f"8 members  {HOSTILE}" in succeed("explain", "<b>0", out=folder)
    assert "No table has the user 'x'" in fail("explain", "x", out=folder)
