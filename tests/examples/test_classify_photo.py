from pathlib import Path

import pytest


def test_it_names_what_is_in_the_sample_photo(example, capsys):
    try:
        example.main([])
    except SystemExit as stop:
        if "from Hugging Face" not in str(stop):
            raise
        pytest.skip(f"the hub cannot be reached: {str(stop)[:200]}")
    # The original MegEngine, running the same script, also puts the tie first and the uniform third.
    guesses = capsys.readouterr().out.splitlines()[1:]
    assert "bow tie" in guesses[0] and "military uniform" in guesses[2]


@pytest.mark.parametrize(
    ("content", "words"), [(None, "cannot read"), (b"", "damaged"), (b"text", "damaged")]
)
def test_a_bad_file_is_explained(example, content, words):
    if content is not None:
        Path("photo.jpg").write_bytes(content)
    with pytest.raises(SystemExit, match=words):
        example.main(["photo.jpg"])
