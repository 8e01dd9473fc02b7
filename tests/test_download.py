"""What tells one version of a language model from another."""

import hashlib

from core import download


def test_a_folders_version_covers_every_file_and_its_revision_the_weights_alone(tmp_path):
    model, versions = str(tmp_path), []
    for name in ("model.safetensors", "config.json", "tokenizer.json", "merges.txt", "spm.model"):
        for content in (b"first", b"weights"):
            (tmp_path / name).write_bytes(content)
            versions.append(download.version(model))
    assert len(set(versions)) == len(versions)
    (tmp_path / "README.md").write_text("notes")
    assert download.version(model) == versions[-1]
    in_released_cards = hashlib.sha256(hashlib.sha256(b"weights").digest()).hexdigest()[:40]
    assert download.revision(model) == in_released_cards


def test_a_snapshots_version_is_its_commit(tmp_path):
    (snapshot := tmp_path / "snapshots" / "abc123").mkdir(parents=True)
    assert download.version(str(snapshot)) == download.revision(str(snapshot)) == "abc123"
