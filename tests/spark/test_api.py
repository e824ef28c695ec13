from pathlib import Path

import numpy as np
import pytest
from graphframes import GraphFrame
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import LogisticRegression
from pyspark.sql import functions as F

import coterie
from coterie.graph.generator import PlantedGraph
from graphs import planted
from warehouses import read


@pytest.fixture(scope="module")
def users(spark):
    return spark.range(600).select(F.col("id").alias("user_id"), (F.col("id") % 4).alias("label"))


@pytest.fixture(scope="module")
def dimensions(spark):
    graph = GraphFrame(spark.range(600), spark.createDataFrame(planted()))
    return coterie.SocialDimensions().fit(graph)


def rows_of(frame):
    return sorted(map(tuple, frame.collect()))


def test_a_graphframe_gives_the_commands_tables(dimensions, published):
    for name in ("edge_dimensions", "user_dimensions"):
        assert rows_of(getattr(dimensions, name)) == list(read(published, name).itertuples(False))


def test_a_saved_classifier_predicts_the_same(dimensions, users, tmp_path):
    model = coterie.LabelClassifier(dimensions, seed=3).fit(users.where("user_id % 5 = 0"))
    model.save(str(tmp_path / "model"))
    loaded = coterie.LabelClassifierModel.load(str(tmp_path / "model"))
    assert loaded.getOrDefault("seed") == 3 and loaded.labels == list("0123")
    predictions = loaded.transform(users)
    assert rows_of(predictions) == rows_of(model.transform(users))
    assert predictions.where("predicted AND label = user_id % 4").count() > 570
    with pytest.raises(coterie.CoterieError, match="reads its rows from"):
        loaded.write().overwrite().save(str(tmp_path / "model"))
    with pytest.raises(coterie.CoterieError, match="LabelClassifierModel"):
        coterie.SocialDimensionsModel.load(str(tmp_path / "model"))


def test_vectors_feed_an_mllib_pipeline(spark, dimensions, users, tmp_path):
    stages = [dimensions, LogisticRegression(regParam=0.1, maxIter=10)]
    Pipeline(stages=stages).fit(users.where("user_id % 5 = 0")).save(str(tmp_path / "pipeline"))
    scored = PipelineModel.load(str(tmp_path / "pipeline")).transform(users)
    assert scored.where("prediction = label").count() > 570

    asked = spark.createDataFrame([("7",), ("007",)], "user_id string")
    vectors = dict(dimensions.transform(asked).collect())
    weights = dimensions.user_dimensions.where("user_id = 7").select("dimension", "weight")
    assert list(zip(vectors["7"].indices, vectors["7"].values, strict=True)) == rows_of(weights)
    assert vectors["007"].numNonzeros() == 0


def test_settings_are_params(spark):
    with pytest.raises(coterie.CoterieError, match="Did you mean 'blocks'"):
        coterie.SocialDimensions(block=2)
    estimator = coterie.SocialDimensions(k=50)
    model = estimator.fit(spark.createDataFrame(planted()), {estimator.k: 3})
    assert model.dimensions.count() == 3
    model.unpersist()


def test_generated_graphs_are_seeded_skewed_and_planted(spark):
    graph = PlantedGraph(4000, hub_followers=3000)
    edges, truth = graph.edges(spark).toPandas(), graph.truth(spark).toPandas()
    assert edges.equals(graph.edges(spark).toPandas())
    assert not edges[:100].equals(PlantedGraph(4000, seed=1).edges(spark).limit(100).toPandas())
    followers = edges.dst.value_counts()
    assert followers.iloc[0] > 3000 and followers.iloc[1] > 20 * followers.median()
    labels = truth.groupby("user_id").label.agg(set)
    assert len(labels) == 4000 and set(labels.map(len)) == {1, 2}

    def alike(src, dst):
        return np.mean([bool(a & b) for a, b in zip(labels[src], labels[dst], strict=True)])

    assert alike(edges.src, edges.dst) > alike(edges.src, edges.dst[::-1]) + 0.3


def test_the_manuals_example_runs(spark, tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    example, names = "".join(part.split("```")[0] for part in page.split("```python")[1:]), {}
    exec(example.replace('"classifier"', repr(str(tmp_path / "classifier"))), names)
    assert names["predictions"].where("predicted AND label = user_id % 3").count() == 60
    assert names["fused_predictions"].where("predicted AND label = user_id % 3").count() == 60
    assert {row.tag for row in names["circle_tags"].collect()} == {"club 0", "club 1", "club 2"}
