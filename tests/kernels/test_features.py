from collections import Counter
from math import log

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from sklearn.feature_extraction.text import TfidfVectorizer

from coterie import CoterieError
from coterie.features.kernels import topics
from coterie.features.kernels.bags import fill_bags, open_bags
from coterie.features.kernels.habits import PATTERNS, habits_of
from coterie.features.kernels.lexicon import default_lexicon, parse_dic
from coterie.features.kernels.text_model import TextModel, describe_bags, fit_text
from coterie.features.kernels.tokens import tokenise

DIC = b"%\r\n1\tposemo\r\n2\tnegemo (Bad)\r\n3\tfood\r\n%\r\n"
DIC += b"happ*\t1\r\nhappen\t3\r\nsad\t2\r\ncake 1 3\r\n"


def bags_of(*users):
    batch = pa.record_batch({"user_id": [str(i) for i in range(len(users))], "texts": users})
    return next(fill_bags([batch], with_habits=True))


def described(bags, families, lexicon=None, k=None):
    model = TextModel(**fit_text(pa.table(bags), True, "topics" in families, k, 0))
    rows = pa.Table.from_batches(describe_bags([bags], model, lexicon, families)).to_pandas()
    return model, rows.pivot(index="user_id", columns="feature", values="value").sort_index(
        key=lambda i: i.astype(int)
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Don’t 'STOP' #me_now, @Ann! https://t.co/x?y", "don't stop me_now ann"),
        ("Привет, МИР… Γειά नमस्ते مرحبا", "привет мир γειά नमस्ते مرحبا"),
        ("我爱北京。好 ok東京", "我爱 爱北 北京 好 ok 東京"),
        ("so❤️good😀", "so ❤ good 😀"),
        ("!?", ""),
        (None, ""),
    ],
)
def test_words_in_any_script(text, words):
    assert tokenise(pa.array(["x", text], pa.string()))[1].as_py() == words.split()


@pytest.mark.parametrize("seed", range(3))
def test_bags_count_each_user_s_words(seed):
    random = np.random.default_rng(seed)
    users = [
        [" ".join(random.choice(["a", "bé", "ж", "d"], 5)) for _ in range(3)] for _ in range(9)
    ]
    counts, terms = open_bags(bags_of(*users))
    found = [
        {t: n for t, n in zip(terms.to_pylist(), row, strict=True) if n} for row in counts.toarray()
    ]
    assert found == [Counter(" ".join(posts).split()) for posts in users]


def test_each_habit_is_found_and_its_lookalike_is_not():
    with_it = ["fine :-)", "Gonna go", "LOL.", "so #fun", "see www.a.org", "hi @ann"]
    assert (habits_of(pa.array(with_it)) == np.eye(6)).all() and habits_of(pa.array(["😀"]))[0, 0]
    assert not habits_of(pa.array(["10:30 (a:)", "brother lollipop", "we're #1", "a@b.org"])).any()
    _, values = described(bags_of(["lol #a", "#b", "c", "!"], ["!"]), ["posting"])
    expected = dict.fromkeys(PATTERNS, 0) | {"acronyms": 0.25, "hashtags": 0.5}
    assert values.loc["0"].to_dict() == {f"posting:{name}": v for name, v in expected.items()}


def test_lexicon_shares_and_the_emotion_ratio():
    bags = bags_of(["Happy happiness, happen", "sad cake and more tea"], ["tea"])
    _, values = described(bags, ["lexicon", "emotion"], parse_dic(DIC, "my.dic"))
    ratio = 3 / 8 * log((3 / 8 + 1e-4) / (1 / 8 + 1e-4))
    shares = {"lexicon:posemo": 3 / 8, "lexicon:negemo": 1 / 8, "lexicon:food": 2 / 8}
    emotions = {"emotion:positive": 3 / 8, "emotion:negative": 1 / 8, "emotion:ratio": ratio}
    assert (
        values.loc["0"].to_dict() == pytest.approx(shares | emotions) and not values.loc["1"].any()
    )
    _, usual = described(bags_of(["a great awful great"]), ["emotion"], default_lexicon())
    assert usual.loc["0", ["emotion:positive", "emotion:negative"]].tolist() == [0.5, 0.25]


@pytest.mark.parametrize("content", [b"happy\t1", b"%\n1 a\n%\nhappy 2", b"%\n1 a\n%\n", b"\xff"])
def test_a_bad_lexicon_is_refused(content):
    with pytest.raises(CoterieError, match="my.dic"):
        parse_dic(content, "my.dic")


def test_words_keep_the_similarities_of_sublinear_tf_idf():
    texts = ["aa aa aa bb secret", "bb cc cc", "cc aa dd", "dd dd aa"]
    model, values = described(bags_of(*([text] for text in texts)), ["words"])
    rows = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts).toarray()
    assert values.to_numpy() @ values.to_numpy().T == pytest.approx(rows @ rows.T, abs=1e-5)
    assert "secret" not in model.vocabulary.to_pylist()


def test_topics_find_the_planted_number_and_words():
    random = np.random.default_rng(0)

    def text(user):
        return [" ".join(f"t{user % 10}w{word}" for word in random.integers(15, size=40))]

    model, values = described(bags_of(*map(text, range(400))), ["topics"])
    best = values.to_numpy().argmax(axis=1)
    assert values.shape[1] in (10, 20) and values.sum(axis=1).to_numpy() == pytest.approx(1)
    assert all(model.top_words()[best[user]][0].startswith(f"t{user % 10}w") for user in range(400))


def test_topic_shares_and_perplexity_have_their_worked_values():
    words = np.array([[1e4, 1e-3], [1e4, 1e-3], [1e-3, 1e4], [1e-3, 1e4]], np.float32)
    shares = topics.infer(words, csr_array(np.array([[2, 1, 1, 0]], np.float32)))
    assert shares[0] == pytest.approx([3.1 / 4.2, 1.1 / 4.2], abs=1e-4)
    one_topic = csr_array(np.array([[500, 500, 0, 0]], np.float32))
    assert topics.perplexity(words, one_topic, 0) == pytest.approx(2, abs=0.01)
