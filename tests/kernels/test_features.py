"""Words, bags of words, lexicons and topics, against worked values and scikit-learn."""

from collections import Counter
from math import log

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_array
from scipy.special import digamma
from sklearn.feature_extraction.text import TfidfVectorizer

from coterie import CoterieError
from coterie.features.kernels import cells, topics
from coterie.features.kernels.bags import pack_bags, unpack_bags
from coterie.features.kernels.extraction import extract_features
from coterie.features.kernels.habits import HABIT_PATTERNS, match_habits
from coterie.features.kernels.lexicon import default_lexicon, parse_dic
from coterie.features.kernels.recipe import Recipe
from coterie.features.kernels.text_model import TextModel, fit_text_model
from coterie.features.kernels.tokens import tokenise
from coterie.fusion.kernels.blocks import blocks_to_rows

DIC = (
    b"%\r\n1\tposemo\r\n2\tnegemo (Bad)\r\n3\tfood\r\n"
    b"%\r\nhapp*\t1\r\nhappen\t3\r\nsad\t2\r\ncake 1 3\r\n"
)


def make_bags(texts_by_user):
    """Pack each user's list of texts. The users are "0", "1" and so on."""
    user_ids = [str(user) for user in range(len(texts_by_user))]
    bags = pack_bags(pa.array(texts_by_user), with_habits=True)
    return pa.RecordBatch.from_struct_array(bags).append_column("user_id", pa.array(user_ids))


def fit_transform(bags, families, lexicon=None):
    """Return the bags' text model, and their features as a table of users by features."""
    payload = fit_text_model(
        pa.table(bags), with_words=True, with_topics="topics" in families, n_topics=None, seed=0
    )
    users = pa.record_batch(
        {"network": ["n"] * len(bags), "user_id": bags["user_id"], "topics": bags.to_struct_array()}
    )
    recipes = {"n": Recipe(tuple(families), "posts", min_activity=0)}
    blocks = extract_features([users], recipes, {"n": {"topics": payload}}, lexicon)
    rows = pa.Table.from_batches(blocks_to_rows(blocks, pa.string())).to_pandas()
    features = rows.pivot(index="user_id", columns="feature", values="value")
    return TextModel(**payload), features.sort_index(key=lambda user_ids: user_ids.astype(int))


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
    rng = np.random.default_rng(seed)

    def random_text():
        return " ".join(rng.choice(["a", "bé", "ж", "d"], 5))

    texts_by_user = [[random_text() for _ in range(3)] for _ in range(9)]
    counts, terms = unpack_bags(make_bags(texts_by_user))
    for texts, row in zip(texts_by_user, counts.toarray(), strict=True):
        bag = {term: count for term, count in zip(terms.to_pylist(), row, strict=True) if count}
        assert bag == Counter(" ".join(texts).split())


def test_each_habit_is_found_and_its_lookalike_is_not():
    one_of_each = ["fine :-)", "Gonna go", "LOL.", "so #fun", "see www.a.org", "hi @ann"]
    lookalikes = ["10:30 (a:)", "brother lollipop", "we're #1", "a@b.org"]
    assert (match_habits(pa.array(one_of_each)) == np.eye(6)).all()
    assert match_habits(pa.array(["😀"]))[0, 0]
    assert not match_habits(pa.array(lookalikes)).any()


def test_posting_features_are_shares_of_a_user_s_posts():
    _, features = fit_transform(make_bags([["lol #a", "#b", "c", "!"], ["!"]]), ["posting"])
    shares = dict.fromkeys(HABIT_PATTERNS, 0) | {"acronyms": 0.25, "hashtags": 0.5}
    expected = {f"posting:{habit}": share for habit, share in shares.items()}
    assert features.loc["0"].to_dict() == expected


def test_a_user_with_no_posts_has_no_habits_and_one_with_no_words_only_those():
    bags = make_bags([[], ["tea"], [], ["!"], []])
    _, features = fit_transform(bags, ["posting", "lexicon"], parse_dic(DIC, "my.dic"))
    assert features.notna().sum(axis=1).to_dict() == {"1": 9, "3": 6}


def test_profiles_and_kinds_of_post_have_their_worked_values():
    # The first user has two accounts, the second has no profile, and the third has no posts.
    profiles = pa.array([[["1,5", "f"], ["7", "n/a"]], [], [["", "none"]]])
    kinds = pa.array([["share", None, "share", "poll"], ["status"], []])
    columns = ["age", "gender"]
    listed = cells.list_cells(3, kinds, profiles, columns)
    has_profile = np.array([True, False, True])

    def stored(features):
        entries = features.matrix.tocoo()
        names = [features.names[column] for column in entries.col]
        return dict(zip(zip(entries.row, names, strict=True), entries.data, strict=True))

    assert stored(cells.completeness(listed, columns, has_profile)) == {
        (0, "completeness:age"): 1,
        (0, "completeness:gender"): 1,
        (2, "completeness:age"): 0,
        (2, "completeness:gender"): 1,
    }
    numbers = stored(cells.profile_numbers(listed, ["age"], has_profile, "it", decimal_comma=True))
    expected = {(0, "demographics:age"): 7, (2, "demographics:age"): np.nan}
    assert numbers == pytest.approx(expected, nan_ok=True)
    categories = cells.profile_categories(listed, {"age": None, "gender": ["f", "m"]})
    assert stored(categories) == {(0, "demographics:gender=f"): 1}
    shares = cells.post_kind_shares(listed, ["share"], np.array([True, True, False]))
    assert stored(shares) == {(0, "posting:kind=share"): 0.5, (1, "posting:kind=share"): 0}
    with pytest.raises(CoterieError, match="Column 'gender' of it holds 'f'"):
        cells.profile_numbers(listed, ["gender"], has_profile, "it", decimal_comma=False)


def test_a_line_of_a_lexicon_that_has_only_a_condition_is_ignored():
    lexicon = parse_dic(DIC + b"(2 134)125/464\r\n<of>1/2\r\n", "my.dic")
    assert lexicon.entries == parse_dic(DIC, "my.dic").entries


def test_lexicon_shares_and_the_emotion_ratio():
    bags = make_bags([["Happy happiness, happen", "sad cake and more tea"], ["tea"]])
    _, features = fit_transform(bags, ["lexicon", "emotion"], parse_dic(DIC, "my.dic"))
    ratio = 3 / 8 * log((3 / 8 + 1e-4) / (1 / 8 + 1e-4))
    shares = {"lexicon:posemo": 3 / 8, "lexicon:negemo": 1 / 8, "lexicon:food": 2 / 8}
    emotions = {"emotion:positive": 3 / 8, "emotion:negative": 1 / 8, "emotion:ratio": ratio}
    assert features.loc["0"].to_dict() == pytest.approx(shares | emotions)
    assert not features.loc["1"].any()


def test_the_default_lexicon_has_seven_categories_and_both_emotions():
    lexicon = default_lexicon()
    expected = "positive negative praise scorn subjective factual intensifier"
    assert lexicon.categories == expected.split()
    _, features = fit_transform(make_bags([["a great awful great"]]), ["emotion"], lexicon)
    assert features.loc["0", ["emotion:positive", "emotion:negative"]].tolist() == [0.5, 0.25]


@pytest.mark.parametrize("content", [b"happy\t1", b"%\n1 a\n%\nhappy 2", b"%\n1 a\n%\n", b"\xff"])
def test_a_bad_lexicon_is_refused(content):
    with pytest.raises(CoterieError, match="my.dic"):
        parse_dic(content, "my.dic")


def test_words_keep_the_similarities_of_sublinear_tf_idf():
    texts = ["aa aa aa bb secret", "bb cc cc", "cc aa dd", "dd dd aa"]
    model, features = fit_transform(make_bags([[text] for text in texts]), ["words"])
    reduced = features.to_numpy()
    tf_idf = TfidfVectorizer(sublinear_tf=True, min_df=2).fit_transform(texts).toarray()
    assert reduced @ reduced.T == pytest.approx(tf_idf @ tf_idf.T, abs=1e-5)
    assert "secret" not in model.vocabulary.to_pylist()


def test_topics_find_the_planted_number_and_words():
    rng = np.random.default_rng(0)
    planted_topics = [user % 10 for user in range(400)]

    def random_text(topic):
        return " ".join(f"t{topic}w{word}" for word in rng.integers(15, size=40))

    bags = make_bags([[random_text(topic)] for topic in planted_topics])
    model, features = fit_transform(bags, ["topics"])
    shares = features.to_numpy()
    assert shares.shape[1] in (10, 20)
    assert shares.sum(axis=1) == pytest.approx(1)
    top_words = model.top_words()
    for planted, best in zip(planted_topics, shares.argmax(axis=1), strict=True):
        assert top_words[best][0].startswith(f"t{planted}w")


def test_no_topic_is_led_by_a_stop_word_of_any_language():
    """The texts are so short that no word is in most of them."""
    rng = np.random.default_rng(0)
    fillers = ["the", "and", "der", "und", "die"]
    texts = [
        " ".join([*rng.choice(fillers, 3), *(f"t{user % 3}w{n}" for n in rng.integers(8, size=4))])
        for user in range(900)
    ]
    model, _ = fit_transform(make_bags([[text] for text in texts]), ["topics"])
    assert not {"the", "and"} & {word for words in model.top_words() for word in words}
    leaders = [words[0] for words in model.top_words()]
    assert {leader[:2] for leader in leaders} >= {"t0", "t1", "t2"}


def test_exp_digamma_equals_scipy_s():
    values = np.geomspace(0.1, 1e7, 500)
    assert topics.exp_digamma(values) == pytest.approx(np.exp(digamma(values)), rel=2e-5)
    assert topics.exp_digamma(np.array([1e-3, 1e-8])).tolist() == [0, 0]


def test_topic_shares_and_perplexity_have_their_worked_values():
    # The first two words make up one topic, and the last two the other.
    word_topics = np.array([[1e4, 1e-3], [1e4, 1e-3], [1e-3, 1e4], [1e-3, 1e4]], np.float32)
    mixed = csr_array(np.array([[2, 1, 1, 0]], np.float32))
    shares = topics.infer_shares(word_topics, mixed)
    assert shares[0] == pytest.approx([3.1 / 4.2, 1.1 / 4.2], abs=1e-4)
    one_topic = csr_array(np.array([[500, 500, 0, 0]], np.float32))
    assert topics.perplexity(word_topics, one_topic, 0) == pytest.approx(2, abs=0.01)
