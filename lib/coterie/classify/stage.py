"""Training a classifier on dimensions, and scoring users with it, as DataFrames."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from coterie.arrays.types import Floats
from coterie.classify.kernels import spectrum
from coterie.classify.kernels.features import MOST_WEIGHTS, Layout
from coterie.classify.kernels.model import Model, train
from coterie.classify.kernels.scoring import Scorer, predict, shortlist_audiences
from coterie.classify.labels import Labels
from coterie.classify.sampling import Population, Sample, sample_users
from coterie.dimensions.stage import Dimensions
from coterie.errors import CoterieError
from coterie.journal import Journal
from coterie.settings import Ranking, Training
from coterie.spark.tasks import in_one_task
from coterie.tables.storage import Place


def wants_audience(labels: Labels, settings: Ranking, journal: Journal) -> bool:
    implied = len(labels.names) == 1 and not labels.has_negatives
    if implied and not settings.audience:
        journal.note(f"{labels.origin} has one label and no user without it, so it is an audience.")
    return settings.audience or implied


def require_contrast(sample: Sample, labels: Labels, audience: bool) -> None:
    contrasts = len(sample.names) > 1 or labels.has_negatives
    if not sample.names or not (audience or (contrasts and sample.labelled > 1)):
        raise CoterieError(
            f"The {sample.labelled:,} users of {labels.origin} who can be learnt from have "
            f"{len(sample.names)} labels between them. Label users of at least two kinds, or pass "
            "--audience to find more users like them."
        )


def require_learnable(sample: Sample, labels: Labels, audience: bool, k: int) -> None:
    require_contrast(sample, labels, audience)
    if k * len(sample.names) > MOST_WEIGHTS * 2:
        raise CoterieError(
            f"{len(sample.names):,} labels on {k:,} dimensions pass the limit of "
            f"{MOST_WEIGHTS * 2:,} weights. Lower --k, or split the labels between runs."
        )


def locate_landmarks(dimensions: Dimensions, audience: bool) -> Floats | None:
    """Their coordinates, if the classifier will use any."""
    if audience or not spectrum.suits(dimensions.space):
        return None
    locate = partial(spectrum.locate, landmarks=dimensions.space.landmarks)
    users = dimensions.profiles.select("user_id", "degree", "ties")
    coordinates: Floats = in_one_task(locate, users=users)["coordinates"]
    return coordinates


def fit_classifier(
    dimensions: Dimensions, labels: Labels, settings: Training, journal: Journal
) -> Model:
    audience, space = wants_audience(labels, settings, journal), dimensions.space
    with ThreadPoolExecutor(1) as pool:
        located = pool.submit(locate_landmarks, dimensions, audience)
        sample = sample_users(Population.of(dimensions), labels, audience, settings.seed, journal)
    require_learnable(sample, labels, audience, space.k)
    layout = Layout.of(space, len(sample.names), audience, located.result())
    fit = partial(
        train,
        space_id=space.space_id,
        labels=sample.names,
        layout=layout,
        audience=audience,
        seed=settings.seed,
        penalty=settings.penalty,
    )
    journal.counts["labels"] = len(sample.names)
    rows = sample.rows.select("user_id", "labels", "chance", *layout.reads)
    return Model.from_parcel(in_one_task(fit, rows=rows))


def score_users(
    model: Scorer, profiles: DataFrame, known: DataFrame, top: int, carried: Sequence[str] = ()
) -> DataFrame:
    """Predictions for these profiles. `known` holds the user_id and labels of the training set."""
    rows = profiles.select("user_id", *carried, *model.reads).join(known, "user_id", "left")
    kept = ["user_id", *carried]
    schema = "".join(f"{name} {rows.schema[name].dataType.simpleString()}, " for name in kept)
    schema += (
        "label string, score double, probability double, predicted boolean, in_training boolean"
    )
    if not model.audience:
        scored = rows.mapInArrow(partial(predict, model=model, kept=kept), schema)
        return scored.withColumn("rank", F.lit(None).cast("int"))
    scored = rows.mapInArrow(partial(shortlist_audiences, model=model, kept=kept, top=top), schema)
    # Ties go by a hash, since ids often follow an account's age.
    order = Window.partitionBy("label").orderBy(
        F.desc("score"), F.xxhash64(F.col("user_id").cast("string")), "user_id"
    )
    return scored.withColumn("rank", F.row_number().over(order)).where(F.col("rank") <= top)


def save_model(model: Model, folder: Place) -> None:
    (folder / "model.arrow").write_parcel(model.to_parcel())


def load_model(folder: Place) -> Model:
    return Model.from_parcel((folder / "model.arrow").read_parcel())
