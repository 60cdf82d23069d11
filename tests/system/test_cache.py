import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from convert.system.cache import Cache
from tests.models import assert_refused, optimize, small_cnn
from tests.watching import listing

A, B, C = (letter * 64 for letter in "abc")


@pytest.fixture
def cache(cache_folder):
    return Cache(cache_folder, 25_000)


def file_of(folder, content):
    folder.mkdir(exist_ok=True)
    (folder / "weights").write_bytes(content)
    return [folder / "weights"]


def test_the_least_recently_used_entry_makes_room(cache, tmp_path):
    for age, key in enumerate((A, B)):
        cache.store(key, key, file_of(tmp_path, bytes(10_000)))
        os.utime(cache.folder / key, (age, age))
    assert cache.fetch(A) == A
    cache.store(C, C, file_of(tmp_path, bytes(10_000)))
    assert listing(cache.folder) == [A, C]


def test_an_entry_past_the_limit_displaces_nothing(cache, tmp_path):
    cache.store(A, 1, file_of(tmp_path, bytes(10)))
    cache.store(B, 2, file_of(tmp_path, bytes(30_000)))
    assert listing(cache.folder) == [A]


def test_an_entry_under_another_key_is_not_served(cache):
    cache.store(A, 1)
    (cache.folder / A).rename(cache.folder / B)
    assert cache.fetch(B) is None


def test_concurrent_readers_get_one_writers_whole_entry_or_none(cache, tmp_path):
    def work(number):
        files, into = file_of(tmp_path / f"in{number}", bytes([number]) * 9000), tmp_path / f"out{number}"
        into.mkdir()
        seen = []
        for key in (A, B, C) * 20:
            cache.store(key, number, files)
            if (found := cache.fetch(key, into)) is not None:
                seen.append((into / "weights").read_bytes() == bytes([found]) * 9000)
        return seen

    with ThreadPoolExecutor(4) as pool:
        seen = [each for some in pool.map(work, range(4)) for each in some]
    assert seen and all(seen)


def test_the_command_shows_and_clears_only_what_is_the_caches(command, workdir, cache_folder):
    optimize(workdir, small_cnn())
    (cache_folder / "thesis.txt").write_text("mine")
    (cache_folder / A).mkdir()
    shown = command("cache", "--json").json
    assert (shown["folder"], shown["entries"] > 0, shown["limit_bytes"]) == (str(cache_folder), True, 10**10)
    assert "0 entries" in command("cache", "--clear").out
    assert listing(cache_folder) == [A, "thesis.txt"]


@pytest.mark.parametrize("size", ["ten", "-1", "nan", "inf"])
def test_a_bad_size_is_refused(command, monkeypatch, size):
    monkeypatch.setenv("CONVERT_CACHE_GB", size)
    assert_refused(command("cache"), 2, "CONVERT_CACHE_GB")


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CONVERT_CACHE_DIR", str(tmp_path / "file/cache"))
    assert optimize(tmp_path, small_cnn(), fp16=True).passed


def test_a_fault_at_the_destination_leaves_a_sound_entry(tmp_path):
    cache, key = Cache(tmp_path / "cache", 10**6), "a" * 64
    (tmp_path / "file").write_text("content")
    cache.store(key, "data", [tmp_path / "file"])
    assert cache.fetch(key, tmp_path / "no-such-folder") is None
    assert cache.fetch(key, tmp_path) == "data"
