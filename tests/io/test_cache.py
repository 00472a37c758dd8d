"""The disk cache of engines and kernels."""

from yolo_deploy.io import cache


def test_the_cache_follows_its_inputs_survives_damage_and_stays_small(tmp_path, monkeypatch):
    (source := tmp_path / "source").write_text("a")
    made = []

    def get(setting=0):
        return cache.cached("test", [source], setting, lambda: made.append(1) or b"%d" % len(made))

    assert (get(), get(), get(1)) == (b"1", b"1", b"2")
    source.write_text("b")
    assert get() == b"3"
    for entry in (folder := tmp_path / ".cache/yolo-deploy/test").iterdir():
        entry.write_bytes(entry.read_bytes() + b"!")
    assert [get(n) for n in range(20)] == [b"%d" % n for n in range(4, 24)]
    assert len([*folder.iterdir()]) == cache.MAX_ENTRIES
    monkeypatch.setenv("XDG_CACHE_HOME", str(source))
    assert get() == b"24"
