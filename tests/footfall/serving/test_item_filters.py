"""Item ids in allow lists, block lists and histories."""

import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import footfall
from footfall import FootfallError
from footfall_core.storage.integrity import write_with_checksum
from footfall_core.storage.path import StoragePath
from spark_jobs.synthetic.dataset import write_synthetic_dataset
from trainers.runs.records import RUN_FILENAME
from trainers.runs.run import Run

ITEM_COUNT = 20  # the synthetic dataset's ids are "1" to "20"


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("numeric-ids")
    write_synthetic_dataset(
        StoragePath.from_uri(directory / "dataset"), row_count=1000, item_count=ITEM_COUNT
    )
    manifest_file = directory / "dataset/manifest.json"
    manifest_file.write_text(manifest_file.read_text().replace('"settings":{}', '"settings":{"columns":{}}'))
    footfall.train(directory / "dataset", out=directory / "run", width=8, window=4, epochs=1, device="cpu")
    return directory / "run"


@pytest.fixture(scope="module")
def recommender(run_directory):
    return footfall.load(run_directory)


def find_absent_items(recommendations):
    return set(range(1, ITEM_COUNT + 1)) - set(map(int, recommendations["item"].to_pylist()))


@pytest.mark.parametrize("name", ["allow", "block"])
def test_item_list_without_match_raises(recommender, name):
    with pytest.raises(FootfallError, match=f'The {name} list matches no item: it has 2 ids such as "sku-3"'):
        recommender.recommend(["1"], **{name: ["sku-3", "sku-4"]})


def test_empty_block_list_blocks_nothing(recommender, tmp_path):
    (tmp_path / "block.csv").write_text("item\n")
    for block in ([], pd.DataFrame({"item": []}), tmp_path / "block.csv"):
        assert find_absent_items(recommender.recommend(["1"], k=ITEM_COUNT, block=block)) == set()


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("item\n3\n4\n", {"encoding": "utf-16"}),
        ("Größe;Nr\nS;3\nM;4\n", {"encoding": "cp1252", "columns": {"item": "Nr"}}),
        ("reason~item\nsold~3\nsold~4\n", {"separator": "~"}),
        ("item,sku\n1,3\n2,4\n", {"columns": {"item": "sku"}}),
        ("item,reason\n3,sold\n4,sold\n", {"separator": ";", "columns": {"item": "sku", "user": "visitor"}}),
    ],
)
def test_block_list_file_uses_read_settings(run_directory, recommender, tmp_path, text, settings):
    path = tmp_path / "block.csv"
    path.write_text(text, settings.get("encoding", "utf-8"))
    options = {"k": ITEM_COUNT, "block": path, **settings}
    assert find_absent_items(recommender.recommend(["1"], **options)) == {3, 4}
    assert find_absent_items(footfall.recommend(run_directory, all_users=True, **options)) == {3, 4}


def test_block_list_in_utf8_is_read_with_utf16_history(recommender, tmp_path):
    (tmp_path / "history.csv").write_text("user,item\n7,1\n", "utf-16")
    (tmp_path / "block.csv").write_text("item\n3\n")
    options = {"k": ITEM_COUNT, "block": tmp_path / "block.csv", "encoding": "utf-16"}
    assert find_absent_items(recommender.recommend(tmp_path / "history.csv", **options)) == {3}


def test_allow_list_frame_uses_item_column_setting(recommender):
    actual = recommender.recommend(["1"], allow=pd.DataFrame({"sku": [3]}), columns={"item": "sku"})
    assert actual["item"].to_pylist() == ["3"]


def test_block_list_error_names_bad_row_with_either_separator(recommender, tmp_path):
    for separator in ("~", ","):
        (tmp_path / "block.csv").write_text("item~reason\n3~sold\n~sold\n".replace("~", separator))
        with pytest.raises(FootfallError, match="line 3: item is empty"):
            recommender.recommend(["1"], block=tmp_path / "block.csv", separator="~")


def test_block_list_matches_float_ids(recommender, tmp_path):
    frame = pd.DataFrame({"item_id": [3, None, 4]}).dropna()
    frame.to_csv(tmp_path / "block.csv")
    for block in (tmp_path / "block.csv", frame, frame["item_id"], ["3.0", "4.00"]):
        assert find_absent_items(recommender.recommend(["1"], k=ITEM_COUNT, block=block)) == {3, 4}


def test_history_matches_float_ids(recommender, tmp_path):
    (tmp_path / "history.csv").write_text("user,item\n7,3\n7.0,4.0\n")
    for history in (tmp_path / "history.csv", ["3", "4.0"], [{"item": "3.0"}, {"item": 4.0}]):
        actual = recommender.recommend(history, k=ITEM_COUNT, exclude="seen")
        assert (len(actual), find_absent_items(actual)) == (ITEM_COUNT - 2, {3, 4})


def test_case_study_matches_float_ids(run_directory):
    expected = footfall.case_study(run_directory, ["1", "2"], same="3", different="4")
    assert footfall.case_study(run_directory, ["1.0", 2.0], same=3.0, different="4.0") == expected


def test_recommend_matches_float_ids_of_stored_run(run_directory, tmp_path):
    shutil.copytree(run_directory, tmp_path / "run")
    directory = StoragePath.from_uri(tmp_path / "run")
    record = Run(directory).record
    name = record.item_files[0].name
    items = pq.read_table(tmp_path / "run" / name)
    float_ids = [f"{item_id}.0" for item_id in items["id"].to_pylist()]
    sink = pa.BufferOutputStream()
    pq.write_table(items.set_column(0, "id", [float_ids]), sink)
    record.item_files = [write_with_checksum(directory, name, sink.getvalue().to_pybytes())]
    (directory / RUN_FILENAME).write(record.model_dump_json().encode())
    actual = footfall.load(tmp_path / "run").recommend(["3.0"], allow=["3.0", "4.0", "x"], exclude="seen")
    assert actual["item"].to_pylist() == ["4.0"]
