"""Work directories of hybrid 0.1.0, and copied or moved ones, continue without repeating their steps."""

import json
import os
import re
import shutil
import time

import pytest

from tests import synthetic

KEYS_ADDED_AFTER_RELEASE = ("key", "input_hash_cache", "equivalent_hashes")


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current directory, with a config, a lexicon, and a corpus."""
    directory = tmp_path / "my project"
    synthetic.write_corpus(directory / "corpus", speaker_count=2, utterances_per_speaker=4, seed=1)
    lexicon = "".join(f"{word} {phones}\n" for word, phones in synthetic.LEXICON.items())
    (directory / "lexicon.txt").write_text(lexicon)
    (directory / "settings.toml").write_text("[train-lm]\norder = 2\n")
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def run_steps(run_hybrid, capsys, monkeypatch):
    """A function that runs four steps in `work`, and returns the names of those that were not up to date."""

    def run(*lm_flags, lexicon="lexicon.txt", with_features=True):
        commands = [
            ["data", "import", "corpus", "work/train"],
            ["prepare-lang", "--lexicon", lexicon, "work/train", "work/lang"],
            ["train-lm", "--config", "settings.toml", *lm_flags, "work/train", "work/lang", "work/lm"],
        ]
        if with_features:
            commands.append(["make-mfcc", "work/train"])
        for command in commands:
            monkeypatch.setattr("sys.argv", ["/venv/bin/hybrid", *command])
            run_hybrid(*command)
        return set(re.findall(r"^(\w+): making", capsys.readouterr().err, re.MULTILINE))

    return run


@pytest.fixture
def release_project(project, run_steps):
    """`project` after `run_steps`, with manifests in the form that 0.1.0 wrote."""
    earlier_time = time.time() - 60
    for name in ("lexicon.txt", "settings.toml"):
        os.utime(project / name, (earlier_time, earlier_time))
    run_steps()
    for path in project.rglob(".step.json"):
        manifest = json.loads(path.read_text())
        for key in KEYS_ADDED_AFTER_RELEASE:
            del manifest[key]
        path.write_text(json.dumps(manifest | {"fingerprint": "0" * 20}))
    return project


def test_release_steps_are_reused_and_then_keyed(release_project, run_steps):
    assert run_steps() == {"prepare_data"}
    assert run_steps() == set()
    assert run_steps("--order", "1") == {"train_lm"}


def test_release_step_reruns_with_another_flag(release_project, run_steps):
    assert run_steps("--order", "1") == {"prepare_data", "train_lm"}


@pytest.mark.parametrize("config_text", ["[train-lm]\norder = 1\n", "[train_lm]\norder = 1\n"])
def test_release_step_reruns_with_edited_config(release_project, run_steps, config_text):
    (release_project / "settings.toml").write_text(config_text)
    assert run_steps() == {"prepare_data", "train_lm"}


def test_release_step_reruns_with_edited_input(release_project, run_steps):
    with (release_project / "lexicon.txt").open("a") as lexicon_file:
        lexicon_file.write("deed d e e d\n")
    assert run_steps() == {"prepare_data", "prepare_lang", "train_lm"}


def test_release_step_reruns_with_another_older_input(release_project, run_steps):
    other_lexicon = release_project / "other.txt"
    other_lexicon.write_text((release_project / "lexicon.txt").read_text() + "deed d e e d\n")
    os.utime(other_lexicon, (0, 0))
    assert run_steps(lexicon="other.txt") == {"prepare_data", "prepare_lang", "train_lm"}


def move_project(directory, monkeypatch):
    """Rename the project `directory` to `moved`, update its wav.scp, and return the new directory."""
    moved_directory = directory.rename(directory.with_name("moved"))
    wav_scp = moved_directory / "corpus/wav.scp"
    wav_scp.write_text(wav_scp.read_text().replace(str(directory), str(moved_directory)))
    monkeypatch.chdir(moved_directory)
    return moved_directory


def test_moved_audio_keeps_release_features_and_later_steps(release_project, run_steps, monkeypatch):
    moved_directory = move_project(release_project, monkeypatch)
    assert run_steps() == {"prepare_data"}
    assert str(moved_directory) in (moved_directory / "work/train/wav.scp").read_text()


def test_moved_audio_keeps_training_up_to_date(project, run_steps, run_hybrid, capsys, monkeypatch):
    command = ["train-mono", "work/train", "work/lang", "work/mono", "--iterations", 2]
    run_steps()
    run_hybrid(*command)
    move_project(project, monkeypatch)
    for with_features in (False, True):
        assert run_steps(with_features=with_features) <= {"prepare_data", "make_mfcc", "train_mono"}
        run_hybrid(*command)
        assert "work/mono is up to date" in capsys.readouterr().err


def test_different_audio_with_same_names_invalidates_later_steps(project, run_steps):
    run_steps()
    shutil.copytree(project / "corpus", project / "other")
    audio_paths = sorted((project / "other").glob("*.wav"))
    shutil.copy(audio_paths[0], audio_paths[1])
    wav_scp = project / "corpus/wav.scp"
    wav_scp.write_text(wav_scp.read_text().replace("/corpus/", "/other/"))
    assert run_steps() == {"prepare_data", "prepare_lang", "train_lm", "make_mfcc"}
