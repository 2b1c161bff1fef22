import json
import os
import pickle
import signal
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import COMMAND, WITH_LIBTORCH, blobs, run
from PIL import Image

import esper_sim
from esper_sim import _labels

QUICK = {"minutes": 0.04, "max_parameters": 300}


def stripes(count, seed):
    stream = np.random.default_rng(seed)
    classes, upright = stream.integers(2, size=count), np.tile([0, 0, 150, 150], (8, 2))
    return (np.array([upright, upright.T])[classes] + stream.integers(100, size=(count, 8, 8))).astype("uint8"), classes


def table(seed):
    numbers, classes = blobs(seed=seed)
    frame = pd.DataFrame({"width, cm": numbers[:, 0], "class": numbers[:, 1], 7: numbers[:, 2]}, index=range(0, 480, 2))
    frame["shade"] = np.array(["a;b", 'say "x"', "ü"])[classes]
    frame["region"] = pd.Categorical(np.arange(240) % 4)
    frame.iloc[::17, 0] = np.nan
    return frame, pd.Series(np.array(["1", "2", "10"])[classes], index=frame.index)


def test_arrays_give_a_model_that_is_saved_loaded_pickled_and_read_by_the_command(capsys):
    (inputs, classes), (new, truth) = blobs(), blobs(seed=1)
    labels = np.array([10, -3, 7])
    model = esper_sim.fit(inputs, labels[classes].tolist(), seed=1, **QUICK)
    printed = capsys.readouterr().out
    assert "racing networks" in printed
    assert "test accuracy" in printed
    assert "esper-sim-" not in printed
    assert model.classes_.tolist() == [-3, 7, 10]
    assert model.summary["parameters"] <= 300
    assert (model.predict(new) == labels[truth]).mean() > 0.9
    probabilities = model.predict_proba(new)
    assert probabilities.sum(axis=1) == pytest.approx(1, abs=1e-5)

    model.save("saved")
    model.save("saved")
    names = {"model.onnx", "model.safetensors", "model.py", "architecture.json", "python-labels.json", "summary.json"}
    assert {file.name for file in Path("saved").iterdir()} == names
    assert (model.folder / "report.html").exists()
    stored, folder = pickle.dumps(model), model.folder
    del model
    assert not folder.exists()
    for again in (esper_sim.load("saved"), pickle.loads(stored)):
        assert np.array_equal(again.predict_proba(pd.DataFrame(new)), probabilities)
    np.savez("new.npz", new)
    rows = json.loads(run(WITH_LIBTORCH, "predict", "saved", "new.npz", "--json").stdout)
    assert np.array_equal(np.float32([list(row["probabilities"].values()) for row in rows]), probabilities)

    for wrong, words in [(new[:, :3], "^X: it holds"), (new[0], "^X: its shape"), (new * np.nan, "^X: example 0")]:
        with pytest.raises(ValueError, match=words):
            again.predict(wrong)
    Path("saved/model.py").write_text("mine")
    with pytest.raises(ValueError, match=r"holds another model\.py"):
        again.save("saved")
    assert Path("saved/model.py").read_text() == "mine"
    Path("saved/python-labels.json").write_text('{"format": 2}')
    with pytest.raises(ValueError, match="format 2 is unknown"):
        esper_sim.load("saved")


def test_a_model_is_the_start_of_the_next_whose_saved_files_name_neither_folder(tmp_path, capsys):
    (inputs, classes), (new, truth) = blobs(), blobs(seed=1)
    earlier = esper_sim.fit(inputs[classes < 2], classes[classes < 2], **QUICK)
    model = esper_sim.fit(inputs, classes, start=earlier, **QUICK)
    assert f"started from {earlier.folder}" in capsys.readouterr().out
    assert (model.predict(new) == truth).mean() > 0.9
    model.save(tmp_path / "saved")
    for file in (tmp_path / "saved").iterdir():
        assert all(own.folder.name.encode() not in file.read_bytes() for own in (earlier, model)), file


def test_a_data_frame_keeps_its_labels_and_its_columns_match_by_name(capsys):
    (frame, labels), (new, truth) = table(0), table(1)
    model = esper_sim.fit(frame, labels, out="run", verbose=False, **QUICK)
    assert capsys.readouterr().out == ""
    columns = json.loads(Path("run/architecture.json").read_text())["columns"]
    categories = [None, None, None, ["a;b", 'say "x"', "ü"], ["0", "1", "2", "3"]]
    assert [(column["name"], column["categories"]) for column in columns] == list(
        zip(map(str, frame.columns), categories, strict=True)
    )
    assert esper_sim.load("run").classes_.tolist() == ["1", "10", "2"]
    assert (model.predict(new) == truth).mean() > 0.9
    assert np.array_equal(model.predict_proba(new.iloc[:, ::-1].assign(extra="x")), model.predict_proba(new))
    assert len(model.predict(pd.DataFrame(None, index=range(3), columns=new.columns).replace(np.nan, ""))) == 3
    with pytest.raises(ValueError, match=r"^X: the network needs the columns shade"):
        model.predict(new.drop(columns="shade"))
    with pytest.raises(ValueError, match="give a data frame"):
        model.predict(np.zeros((2, 5)))

    run(COMMAND, "grow", "--scene=run/scene.ron", "--out=again")
    assert Path("again/model.onnx").read_bytes() == Path("run/model.onnx").read_bytes()
    before = sorted(Path("run").iterdir())
    esper_sim.fit(frame, labels, out="run", **QUICK)
    assert "finished already" in capsys.readouterr().out
    with pytest.raises(ValueError, match="another --out"):
        esper_sim.fit(new, truth, out="run", **QUICK)
    assert sorted(Path("run").iterdir()) == before


def test_a_frames_types_and_groups_are_kept_and_a_stored_model_holds_no_row():
    stream = np.random.default_rng(0)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(stream.integers(0, 10**7, 600), "s")
    frame = pd.DataFrame({"when": times, "income": stream.lognormal(10, 1, 600).round(2), "paid": times.day % 2 == 0})
    frame["name"] = [f"customer {index}" for index in range(600)]
    labels, groups = np.where(times.hour < 12, "NA", "Europe"), np.arange(600) % 40
    model = esper_sim.fit(frame, labels, groups=groups, **QUICK | {"minutes": 0.06})
    assert model.classes_.tolist() == ["Europe", "NA"]
    assert (model.predict(frame) == labels).mean() > 0.9
    assert model.summary["test_auc"] > 0.9
    tested = pd.read_csv(model.folder / "test-predictions.csv")["row"] - 1
    assert len(tested) == 15 * len(set(groups[tested]))
    respelt = frame.assign(when=times.strftime("%d.%m.%Y %H:%M:%S"), paid=frame["paid"].astype(float))
    assert np.array_equal(model.predict_proba(respelt), model.predict_proba(frame))

    stored = pickle.dumps(model)
    assert not any(text.encode() in stored for text in ["customer", str(model.folder.parent), "data-"])
    assert not any(f"{income}".encode() in stored for income in frame["income"] if income % 1)


def test_what_the_last_release_saved_and_pickled_gives_its_answers():
    with tarfile.open(Path(__file__).parent.parent / "fixtures/models-1.tar.gz") as archive:
        archive.extractall(filter="data")
    _, rows = json.loads(Path("answers.json").read_text())["predicted"]["saved"]
    old = pickle.loads(Path("model.pickle").read_bytes())
    old.save("again")
    for model in (old, esper_sim.load("saved"), esper_sim.load("again"), pickle.loads(pickle.dumps(old))):
        assert model.classes_.tolist() == [1, 2, 10]
        expected = [list(row["probabilities"].values()) for row in rows]
        np.testing.assert_allclose(model.predict_proba(pd.read_csv("new.csv")), expected, atol=1e-5)
        assert model.summary["parameters"] <= 600


def test_a_tables_path_and_a_folder_of_images_work_as_on_the_command_line():
    frame, labels = table(0)
    frame.assign(won=labels == "2").to_csv("-games.csv", index=False)
    model = esper_sim.fit("-games.csv", "won", **QUICK)
    assert model.classes_.tolist() == [False, True]
    assert (model.predict(Path("-games.csv")) == (labels == "2")).mean() > 0.9

    images, classes = stripes(80, 0)
    files = [Path("pets", ["cat", "dog"][own], f"{index}.png") for index, own in enumerate(classes)]
    for file, image in zip(files, images, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(file)
    model = esper_sim.fit(Path("pets"), minutes=0.06, max_parameters=900)
    assert (model.predict(files) == np.array(["cat", "dog"])[classes]).mean() > 0.9
    assert np.array_equal(model.predict_proba(images), model.predict_proba(files))
    listed = pd.DataFrame({"file": map(str, files), "pet": classes})
    assert np.array_equal(model.predict_proba(listed), model.predict_proba(files))
    files[3].write_bytes(b"")
    with pytest.raises(ValueError, match=r"3\.png"):
        model.predict(files)


def test_ctrl_c_stops_a_fit_and_the_same_call_carries_it_on(capsys):
    def interrupt():
        while not Path("run/.fit.progress").exists():
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    images, classes = stripes(200, 0)
    settings = {"minutes": 0.06, "max_parameters": 900, "out": "run"}
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        esper_sim.fit(images, np.eye(2)[classes], **settings)
    assert json.loads(Path("run/summary.json").read_text())["status"] == "interrupted"
    model = esper_sim.fit(images, np.eye(2)[classes], **settings)
    assert "resuming after" in capsys.readouterr().out
    assert model.classes_.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x, y: ((x,), {}), "give its classes as y"),
        (lambda x, y: ((x, y[1:]), {}), "^X has 240 examples, but y has 239"),
        (lambda x, y: ((x, y + 0.5), {}), "^y: example 0 .* not one class"),
        (lambda x, y: ((x, ["a", None] * 120), {}), "example 1 has no label"),
        (lambda x, y: ((x, ["a", float("nan")] * 120), {}), "example 1 has no label"),
        (lambda x, y: ((x.astype(str), y), {}), "array of numbers"),
        (lambda x, y: ((x, y), {"max_parameters": 1}), "--max-parameters"),
        (lambda x, y: ((x, y), {"minutes": 0}), "give at least --minutes"),
        (lambda x, y: ((x, y), {"overrides": {"epochs": 3}}), "fit chooses that"),
        (lambda x, y: ((pd.DataFrame(x),), {}), "say with label"),
        (lambda x, y: ((pd.DataFrame(x), y[1:]), {}), "240 rows"),
        (lambda x, y: ((pd.DataFrame(x, columns=[*"abcd"]), "e"), {}), "^X: .*column"),
        (lambda x, y: ((pd.DataFrame(x, columns=[*"abca"]), y), {}), "two columns are named `a`"),
        (lambda x, y: ((pd.DataFrame(x), ["big", "big."] * 120), {}), "spelt nearly alike"),
        (lambda x, y: ((x, y), {"groups": [1, 2]}), "groups has the shape"),
        (lambda x, y: (("gone.csv", y), {}), "no y with a path"),
    ],
)
def test_wrong_data_is_named_and_leaves_nothing(change, words):
    given, named = change(*blobs())
    with pytest.raises(ValueError, match=words):
        esper_sim.fit(*given, out="run", **QUICK | named)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("given", "names", "expected"),
    [
        ([1.0, 2.0], ["1", "2"], [1.0, 2.0]),
        ([True, False], ["False", "True"], [False, True]),
        ([" b", "a"], ["a", "b"], ["a", " b"]),
        (["1", "01"], ["01", "1"], ["01", "1"]),
        ([2**53 + 1, 2**53 + 3], [str(2**53 + 1), str(2**53 + 3)], [2**53 + 1, 2**53 + 3]),
        ([], ["0.5", "2"], [0.5, 2]),
        ([], ["01", "1"], ["01", "1"]),
        ([], ["007", "042"], ["007", "042"]),
        ([], ["1", "inf"], ["1", "inf"]),
    ],
)
def test_a_class_gets_its_label_back(given, names, expected):
    assert repr(_labels.among(given, names)) == repr(expected)


def test_classes_are_in_numpys_order_and_the_columns_match_them():
    (inputs, classes), names = blobs(), np.array(["10", "9", "B"])
    frame = pd.DataFrame(inputs).assign(kind=names[classes])
    numeric = frame.assign(kind=np.array(["10", "9", "100"])[classes])
    for labelled in (frame, numeric):
        model = esper_sim.fit(labelled, "kind", seed=1, **QUICK)
        assert model.classes_.tolist() == np.unique(labelled["kind"]).tolist()
        likeliest = np.unique(labelled["kind"])[model.predict_proba(labelled).argmax(axis=1)]
        assert np.mean(likeliest == labelled["kind"]) > 0.9


def test_a_forked_child_that_exits_leaves_the_parents_model():
    script = """
import os, sys, numpy as np, esper_sim
x = np.random.default_rng(0).normal(size=(200, 2))
model = esper_sim.fit(x, x[:, 0] > 0, minutes=0.04, max_parameters=300, verbose=False)
if os.fork() == 0:
    sys.exit()
os.wait()
print(len(model.predict(x)), model.folder)
"""
    count, folder = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout.split()
    assert count == "200" and not Path(folder).exists()


def test_a_note_is_given_again_for_a_second_data_set(caplog):
    for seed in (0, 1):
        inputs, classes = blobs(seed=seed)
        caplog.clear()
        esper_sim.fit(pd.DataFrame(inputs).assign(same=1), classes, verbose=False, **QUICK)
        assert caplog.text.count("leaving out the column `same`") == 1
