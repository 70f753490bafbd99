import os

from causalturn.utils.cache import get_cache_path, get_file_hash, get_or_compute, write_cache_bytes


def test_eviction_keeps_the_newest_entries_and_all_foreign_files(tmp_path, monkeypatch):
    monkeypatch.setenv("CAUSALTURN_CACHE", str(tmp_path))
    monkeypatch.setenv("CAUSALTURN_CACHE_GB", "0.001")
    foreign_paths = [tmp_path / "values" / ("a" * 24), get_cache_path("values", 0).with_name("b" * 24)]
    for path in foreign_paths:
        path.parent.mkdir(parents=True)
        path.write_text("user data")
        os.utime(path, (0, 0))
    for key in range(100):
        assert get_or_compute("values", key, lambda: "x" * 50_000) == "x" * 50_000
        assert sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()) <= 1e6
    assert get_or_compute("values", 99, str) == "x" * 50_000
    assert get_or_compute("values", 0, str) == ""
    assert all(path.exists() for path in foreign_paths)


def test_large_entries_are_evicted_before_older_small_ones(tmp_path, monkeypatch):
    monkeypatch.setenv("CAUSALTURN_CACHE", str(tmp_path))
    monkeypatch.setenv("CAUSALTURN_CACHE_GB", "0.025")
    get_or_compute("transcripts", 0, lambda: "my card number")
    engine_paths = [get_cache_path("engines", key) for key in range(5)]
    for path in engine_paths:
        write_cache_bytes(path, bytes(10**7))
    assert get_or_compute("transcripts", 0, str) == "my card number"
    assert (engine_paths[0].exists(), engine_paths[-1].exists()) == (False, True)


def test_entries_are_private_in_an_existing_public_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("CAUSALTURN_CACHE", str(tmp_path))
    tmp_path.chmod(0o755)
    get_or_compute("transcripts", 0, lambda: "my card number")
    (entries_directory,) = tmp_path.iterdir()
    assert entries_directory.stat().st_mode & 0o777 == 0o700
    assert get_cache_path("transcripts", 0).stat().st_mode & 0o777 == 0o600
    assert tmp_path.stat().st_mode & 0o777 == 0o755


def test_a_file_hash_depends_on_content_and_not_on_the_path(tmp_path):
    (tmp_path / "a").write_text("first")
    original_hash = get_file_hash(tmp_path / "a")
    path = (tmp_path / "a").rename(tmp_path / "b")
    assert get_file_hash(path) == original_hash
    path.write_text("second")
    assert get_file_hash(path) != original_hash


def test_a_file_hash_needs_no_writable_cache(tmp_path, monkeypatch):
    (path := tmp_path / "model.safetensors").write_text("weights")
    expected_hash = get_file_hash(path)
    monkeypatch.setenv("CAUSALTURN_CACHE", str(path / "not-a-directory"))
    assert get_file_hash(path) == expected_hash
