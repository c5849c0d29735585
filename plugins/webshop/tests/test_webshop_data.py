import functools
import json
import shutil
import subprocess
import tarfile
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

import evoh
from evoh_webshop import building, commands
from evoh_webshop.data import ATTRIBUTES_FILE, COLOURS_FILE, FILES, NOUNS_FILE, PRODUCTS_FILE
from evoh_webshop.environment import WebShop


def fingerprint(folder):
    return WebShop(data=str(folder)).describe().fingerprint


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("content", [None, '[{"asin', "[]", "{}"])
def test_a_missing_or_damaged_file_is_named_with_the_fix(shop_folder, name, content):
    fingerprint(shop_folder)  # The copy that this leaves in memory must not hide the damage.
    (shop_folder / name).unlink()
    if content:
        (shop_folder / name).write_text(content)
    with pytest.raises(evoh.InputError, match=rf"{name}.*evoh data webshop"):
        fingerprint(shop_folder)


def test_the_fingerprint_follows_the_content_and_not_its_encoding(shop_folder):
    before, path = fingerprint(shop_folder), shop_folder / PRODUCTS_FILE
    text = json.dumps(json.loads(path.read_text()), indent=1)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert fingerprint(shop_folder) == before
    path.write_text(text.replace("8.50", "9.50"))
    assert fingerprint(shop_folder) != before


def test_the_doctor_tells_absent_data_from_broken_data(shop_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("WEBSHOP_DATA", raising=False)
    assert commands.check_data().ok is None
    monkeypatch.setenv("WEBSHOP_DATA", str(shop_folder))
    assert commands.check_data().ok is True
    (shop_folder / NOUNS_FILE).unlink()
    assert commands.check_data().ok is False


def test_an_archive_is_unpacked_and_a_bad_one_changes_nothing(shop_folder, tmp_path, capsys):
    archive, target = tmp_path / "shop.tar.xz", tmp_path / "built"
    with tarfile.open(archive, "w:xz") as tar:
        tar.add(shop_folder, "some/folder")
    commands.build(str(archive), str(target))
    assert "3 products and 2 goals" in capsys.readouterr().out
    expected = fingerprint(shop_folder)

    archive.write_bytes(archive.read_bytes()[:200])
    with pytest.raises(evoh.InputError, match="not a whole tar archive"):
        commands.build(str(archive), str(target))
    (shop_folder / ATTRIBUTES_FILE).write_text("{")
    with pytest.raises(evoh.InputError, match=f": {ATTRIBUTES_FILE} is damaged"):
        commands.build(str(shop_folder), str(target))
    assert fingerprint(target) == expected
    assert sorted(path.name for path in target.iterdir()) == sorted(FILES)


@pytest.mark.slow
def test_a_download_is_checked_and_completed(shop_folder, tmp_path, monkeypatch):
    site, target = tmp_path / "site", tmp_path / "built"
    shutil.copytree(shop_folder, site / "data")
    colours = site / "web_agent_site" / "engine" / "normalize.py"
    colours.parent.mkdir(parents=True)
    colours.write_text("raise SystemExit\nCOLOR_SET = ['black', 'red']\n")

    def tagger(title):
        return [SimpleNamespace(text=word, pos_="NOUN") for word in title.split()]

    monkeypatch.setattr(building, "_load_tagger", lambda: tagger)
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            with pytest.raises(evoh.InputError, match="its hash differs"):
                commands.build(url, str(target))
            with pytest.raises(evoh.InputError, match=r"Cannot download .*404"):
                commands.build(f"{url}/elsewhere", str(target))
            assert not list(target.iterdir())
            for name in building.BLOB_HASHES:
                blob_hash = subprocess.check_output(["git", "hash-object", site / name], text=True).strip()
                monkeypatch.setitem(building.BLOB_HASHES, name, blob_hash)
            commands.build(url, str(target))
        finally:
            server.shutdown()
    assert json.loads((target / COLOURS_FILE).read_text()) == ["black", "red"]
    assert fingerprint(target) == fingerprint(shop_folder)
