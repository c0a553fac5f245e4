import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import megengine as mge

QUICK = ["--data", "my photos", "--size", "8", "--batch-size", "4", "--lr", "0.02"]
CHECKPOINT = Path("runs/my photos/checkpoint.pkl")


@pytest.fixture
def photos(example):
    """Reddish and bluish noise, in several sizes and formats, among the litter of real folders."""
    rng, folder = np.random.default_rng(0), Path("my photos")
    for name, colour in ("blå", (150, 0, 0)), ("red", (0, 0, 150)):
        (folder / name).mkdir(parents=True)
        for number in range(10):
            image = (rng.integers(0, 100, (9 + number, 12, 3)) + colour).astype(np.uint8)
            suffix = [".png", ".JPG"][number % 2]
            cv2.imencode(suffix.lower(), image)[1].tofile(folder / name / f"{number}{suffix}")
    (folder / ".ipynb_checkpoints").mkdir()
    (folder / "red" / "Thumbs.db").write_text("litter")
    return folder


def test_it_learns_a_folder_and_leaves_a_checkpoint_and_a_curve(example, photos, capsys):
    example.main([*QUICK, "--epochs", "6"])
    assert "Held-out accuracy: 100.0%" in capsys.readouterr().out
    assert mge.load(CHECKPOINT)["recipe"]["classes"] == ["blå", "red"]
    assert CHECKPOINT.with_name("learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_stopped_by_ctrl_c_goes_on_to_the_same_weights(example, photos, capsys):
    example.main([*QUICK, "--epochs", "2", "--out", "unbroken"])
    schedule = example.learning_rate

    def interrupted(peak, progress):
        if progress > 0.75:
            raise KeyboardInterrupt
        return schedule(peak, progress)

    example.learning_rate = interrupted
    with pytest.raises(SystemExit, match="130"):
        example.main([*QUICK, "--epochs", "2"])
    example.learning_rate = schedule
    example.main([*QUICK, "--epochs", "2"])
    assert "after epoch 1" in capsys.readouterr().out
    np.testing.assert_equal(
        dict(mge.load(CHECKPOINT)["model"]), dict(mge.load("unbroken/checkpoint.pkl")["model"])
    )


def test_a_foreign_or_damaged_checkpoint_is_refused_until_fresh_is_given(example, photos):
    example.main([*QUICK, "--epochs", "1"])
    (photos / "red" / "0.png").unlink()
    with pytest.raises(SystemExit, match="other epochs, images; use --fresh"):
        example.main([*QUICK, "--epochs", "2"])
    CHECKPOINT.write_bytes(CHECKPOINT.read_bytes()[:500])
    with pytest.raises(SystemExit, match="not a checkpoint"):
        example.main([*QUICK, "--epochs", "1"])
    example.main([*QUICK, "--epochs", "1", "--fresh"])
    assert len(mge.load(CHECKPOINT)["history"]["loss"]) == 1


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (shutil.rmtree, "my photos is not a folder"),
        (lambda folder: shutil.rmtree(folder / "red"), "two are needed"),
        (lambda folder: (folder / "red" / "2.png").write_text("text"), r"2\.png is damaged"),
        (lambda folder: [file.unlink() for file in folder.glob("red/[1-9].*")], "red has one image"),
    ],
)
def test_a_bad_folder_is_explained(example, photos, spoil, words):
    spoil(photos)
    with pytest.raises(SystemExit, match=words):
        example.main(QUICK)


def test_held_out_digits_are_never_trained_on(example):
    images, labels, _ = example.read_digits()
    training, held_out = example.split(labels, None)
    assert images.shape == (5000, 28, 28, 1) and sorted(training + held_out) == list(range(5000))
    assert np.bincount(labels[held_out]).tolist() == [100] * 10
