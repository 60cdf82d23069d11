from convert.system import hashing


def test_every_byte_and_the_order_of_the_parts_count(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_PART", 4)
    monkeypatch.setattr(hashing, "_CHUNK", 2)

    def digest(data):
        (tmp_path / "file").write_bytes(data)
        return hashing.quick_digest_of(tmp_path / "file")

    data = b"abcdefghij"
    others = [
        b"",
        data + b"\0",
        b"efghabcdij",
        *(data[:at] + b"?" + data[at + 1 :] for at in range(len(data))),
    ]
    assert len({digest(each) for each in [data, data, *others]}) == 1 + len(others)
