import os
import time

from tensorplan.exporting import cache


def entry(exports, name, hours_idle, size=100):
    (folder := exports / name).mkdir(parents=True)
    (folder / cache.MODEL_FILE).write_bytes(bytes(size))
    age(folder, hours_idle)
    return name


def age(folder, hours):
    os.utime(folder, (then := time.time() - hours * 3600, then))


def left_in(exports):
    return {path.name for path in exports.iterdir()}


def test_the_exports_used_longest_ago_go_until_the_rest_fit(tmp_path):
    names = [
        entry(tmp_path, digit * 32, hours)
        for digit, hours in zip("abcd", (9, 2, 30, 5), strict=True)
    ]
    cache.prune(tmp_path, most_bytes=250)
    assert left_in(tmp_path) == {names[1], names[3]}


def test_what_may_be_in_use_or_is_not_an_export_stays(tmp_path):
    kept = {
        entry(tmp_path, "a" * 32, 0.5),
        entry(tmp_path, ".draft-busy", 0.1),
        entry(tmp_path, "my-own-model", 100),
    }
    entry(tmp_path, "b" * 32, 2)
    cache.prune(tmp_path, most_bytes=0)
    assert left_in(tmp_path) == kept


def test_a_new_export_prunes_and_a_reused_one_counts_as_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPLAN_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "in_child", lambda *_, **__: None)
    entry(exports := tmp_path / "exports", ".draft-abandoned", 2)
    folder = cache.cached("job", "source", [], [])
    assert left_in(exports) == {folder.name}

    age(folder, 50)
    assert cache.cached("job", "source", [], []) == folder
    cache.prune(exports, most_bytes=-1)
    assert left_in(exports) == {folder.name}
