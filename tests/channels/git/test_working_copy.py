"""A working copy's tree is the one that real git makes with `git add -A`."""

import os
import random
import shutil
import socket
import tracemalloc

import pytest

from channels.git.local.checkout import Checkout
from channels.git.objects import GitObject, ObjectKind
from fetcher.errors import FetcherError, LimitExceeded
from fetcher.formats.paths import join
from fetcher.settings import Settings
from tests.servers.git import Link
from tests.support.clones import Clone

KINDS = {"040000": "folder", "120000": "link", "160000": "submodule"}
URL = "https://git.example.test/team/app.git"
CRLF = "one\r\ntwo\r\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("GIT_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    return Clone(tmp_path, tmp_path)


def tree_of(folder, **settings):
    return Checkout.find(str(folder)).working_tree(URL, Settings(**settings))


def entries(tree, folder=""):
    """The kind and the id of all that is in a tree. Each file's content must have that id."""
    found = {}
    for name, entry in tree.list(folder).items():
        path = join(folder, name)
        found[path] = entry.kind, "" if entry.kind == "folder" else entry.digest
        if entry.kind == "folder":
            found |= entries(tree, path)
        elif entry.kind != "submodule":
            assert GitObject(ObjectKind.blob, tree.read(path)).id(len(entry.digest)) == entry.digest
    return found


def committed(clone, folder="", check=True):
    clone.git("add", "-A", check=check)
    found = {}
    listed = clone.git("ls-tree", "-rtz", f"{clone.git('write-tree')}:{folder}")
    for row in filter(None, listed.split("\0")):
        head, path = row.split("\t", 1)
        mode, _, id = head.split()
        found[path] = KINDS.get(mode, "file"), "" if mode == "040000" else id
    return found


def as_in_git(clone):
    ours = entries(tree_of(clone.path))
    assert ours == committed(clone)
    return ours


def failure(tree, path):
    with pytest.raises(FetcherError) as raised:
        tree.read(path)
    return raised.value.detail


def test_ignored_deleted_and_odd_files(tmp_path, home):
    tracked = ["kept.log", "build/kept", "gone", "emptied/a", "now-folder", "now-file/a", "to/a"]
    clone = Clone.new(tmp_path, dict.fromkeys([*tracked, "now-link/a", "now-ignored/a"], "old"))
    home.write({".config/git/ignore": "*.xdg\n", "outside/a": "secret", "rules": "*\n"})
    for folder in ("now-file", "now-link", "now-ignored"):
        shutil.rmtree(clone.path / folder)
    clone.write({"gone": None, "emptied/a": None, "now-folder": None})
    untracked = "a.log sub/a.log sub/b.log build/new logs/a.log a.xdg back.xdg a.info back.info top"
    untracked += " sub/top now-folder/a now-file now-ignored fake/.git/config fake/a linked/a"
    untracked += " sub/deep/er/a sub/deep/er/a.tmp sub/back\\ bom/a \udcff.bin #a all/a all/back"
    clone.write(dict.fromkeys(untracked.split(), "new"))
    clone.write(
        {
            ".git/info/exclude": "*.info\n!back.xdg\n",
            ".gitignore": "*.log\r\nbuild/\n!build/new\n!back.info\n/top \nnow-ignored\n\\#a\n[\n",
            "sub/.gitignore": "!b.log\n***/er/*.tmp\nback\\\\ \n",
            "all/.gitignore": "*\n!back\n",
            "bom/.gitignore": "\ufeffa\n",
            "linked/.gitignore": Link("../../rules"),
            "kept.log": "edited",
            "now-link": Link("../outside"),
            "to-folder": Link("to"),
            "dangling": Link("nowhere"),
        }
    )
    (clone.path / "empty/nested").mkdir(parents=True)
    os.mkfifo(clone.path / "empty/pipe.yaml")
    with socket.socket(socket.AF_UNIX) as listener, pytest.MonkeyPatch.context() as patch:
        patch.chdir(clone.path)
        listener.bind("socket.yaml")
    found = as_in_git(clone)
    assert {"kept.log", "build/kept", "sub/b.log", "back.xdg", "fake/a"} <= found.keys()
    assert not {"gone", "emptied", "logs", "empty", "a.xdg", "now-link/a"} & found.keys()


def test_settings_come_from_all_of_gits_files(tmp_path, home):
    main = Clone.new(tmp_path, {"a": "1", "link": Link("a"), "Tracked": "1"})
    main.git("remote", "add", "origin", URL)
    main.git("worktree", "add", "../linked")
    main.git("config", "extensions.worktreeConfig", "yes")
    linked = Clone(tmp_path / "linked", tmp_path)
    linked.git("config", "--worktree", "core.symlinks", "off")
    includes = {"gitdir:work/": "a", "onbranch:link*": "b", "gitdir:other/": "d"}
    includes["hasconfig:remote.*.url:https://git.example.test/**"] = "c"
    home.write(
        {
            ".gitconfig": "".join(f'[includeIf "{k}"]\npath = {v}\n' for k, v in includes.items()),
            "a": "[Core]\nexcludesFile = ~/mine\n",
            "b": "[core]\nautocrlf = input\n",
            "c": "[core]\nignoreCase\n",
            "d": "[core]\nautocrlf = false\n",
            "mine": "*.MINE\n",
            ".config/git/ignore": "*.xdg\n",
        }
    )
    main.write({".git/info/exclude": "*.info\n"})
    linked.write(dict.fromkeys(["a.mine", "a.xdg", "a.info", "tracked"], CRLF) | {"link": "a.xdg"})
    tree = tree_of(linked.path)
    assert (tree.read("a.xdg"), tree.list("")["link"].kind) == (b"one\ntwo\n", "link")
    assert list(as_in_git(linked)) == ["Tracked", "a", "a.xdg", "link"]


@pytest.mark.parametrize("autocrlf", ["false", "true"])
def test_line_endings_and_ident(tmp_path, home, autocrlf):
    attributes = ["text", "-text", "text=auto", "eol=lf", "eol=crlf", "text=auto eol=crlf"]
    attributes += ["binary", "crlf", "-crlf", "crlf=input", "ident", "mine", "text !text", "diff"]
    attributes += ["binary text", "text binary", "filter=undefined", "working-tree-encoding=UTF-8"]
    contents = [CRLF, "mixed\n\r\n", "lone\r \r\n", "zero\0\r\n", "\x01\r\n", "end\r\n\x1a"]
    contents += ["\x01" + "x" * 128 + "\r\n", "$Id: 12 $ $Id:\n$ $Id$ $Id: a $Id: b $", ""]
    files = {f"{a}/{c}": text for a in range(len(attributes)) for c, text in enumerate(contents)}
    old = {f"{number}/old": CRLF for number in range(len(attributes))}
    clone = Clone.new(tmp_path, old | {"0/untouched": CRLF})
    clone.git("config", "core.autocrlf", autocrlf)
    lines = [f"{number}/* {given}" for number, given in enumerate(attributes)]
    lines += ["[attr]mine text ident", '"with sp\\141ce" text', "sub/* text", "folder/ text", "!x"]
    lines += ["folder/* text in/valid", "sub\\/d -text"]
    home.write({".config/git/attributes": "*.xdg text\nsub/* -text\n"})
    clone.write(files | dict.fromkeys(old, f"{CRLF}more\r\n"))
    others = ["with space", "sub/a", "sub/b", "sub/c", "sub/d", "folder/a", "a.xdg"]
    clone.write(dict.fromkeys(others, CRLF) | {".gitattributes": "\n".join(lines)})
    clone.write({"sub/.gitattributes": "[bc] -text\n", ".git/info/attributes": "c text\n"})
    assert tree_of(clone.path).read("0/0") == b"one\ntwo\n"
    as_in_git(clone)


@pytest.mark.parametrize(
    ("init", "version"), [([], "2"), ([], "4"), (["--object-format=sha256"], "4")]
)
def test_the_marks_and_formats_of_the_index(tmp_path, init, version):
    long = "/".join(["long" * 40] * 2)
    names = ["assumed", "assumed-gone", "skipped", "skipped-gone", f"{long}/a", "m.log", "m/a.log"]
    clone = Clone.new(tmp_path, dict.fromkeys([*names, "m-a.log", "m0.log"], "old"), *init)
    clone.git("update-index", "--assume-unchanged", "assumed", "assumed-gone")
    clone.git("update-index", "--skip-worktree", "skipped", "skipped-gone")
    clone.write({"assumed": "new", "skipped": "new", "assumed-gone": None, "skipped-gone": None})
    clone.write({".gitignore": "*.log\n", "intended.log": "new"})
    clone.git("add", "--force", "--intent-to-add", "intended.log")
    clone.git("-c", "index.skipHash", "update-index", "--index-version", version)
    assert tree_of(clone.path).read("skipped-gone") == b"old"
    assert {"intended.log", "m.log", "m/a.log"} <= as_in_git(clone).keys()


@pytest.mark.parametrize("mode", ["--no-sparse-index", "--sparse-index", "--no-cone"])
def test_a_sparse_checkout_deletes_nothing(tmp_path, mode):
    names = ["top", "in/a", "in/gone", "out/a", "out/deep/a", "back/a"]
    clone = Clone.new(tmp_path, dict.fromkeys(names, "old") | {".gitattributes": "* text\n"})
    clone.git("sparse-checkout", "set", mode, "in")
    clone.write({"in/a": CRLF, "in/gone": None, "in/new": "new", "back/a": "edited"})
    assert not (clone.path / "out").exists()
    ours = entries(tree_of(clone.path))
    # Git adds the rest, and then complains of the file that is back.
    assert ours == committed(clone, check=False)
    assert "out/deep/a" in ours
    clone.write({"out/new": "new"})
    assert "outside the sparse checkout" in failure(tree_of(clone.path), "out/new")


def test_other_repositories_are_gitlinks(tmp_path):
    clone = Clone.new(tmp_path, {"was-here/a": "1"})
    names = ["moved", "unpopulated", "removed"]
    inner = {name: Clone.new(tmp_path, {"a": name}, name=f"work/{name}") for name in names}
    clone.commit({".gitmodules": '[submodule "m"]\npath = moved\nurl = ../lib.git\n'})
    moved = inner["moved"].commit({"a": "2"})
    inner["moved"].write({"a": "not committed"})
    shutil.rmtree(clone.path / "unpopulated/.git")
    shutil.rmtree(clone.path / "removed")
    Clone.new(tmp_path, {"a": "1"}, f"--separate-git-dir={tmp_path}/apart", name="work/new/nested")
    Clone(clone.path / "was-here", tmp_path).git("init")
    found = as_in_git(clone)
    assert (found["moved"], found["new/nested"][0]) == (("submodule", moved), "submodule")
    assert tree_of(clone.path).read("moved") == b"https://git.example.test/team/lib.git"
    Clone.new(tmp_path, name="work/unborn")
    assert "a repository with no commit" in failure(tree_of(clone.path), "unborn")


def test_lfs_files_are_their_pointers(tmp_path):
    clone = Clone.new(tmp_path)
    clone.git("lfs", "install", "--local")
    files = {".gitattributes": "*.big filter=lfs -text\n", "same.big": "1", "edited.big": "2"}
    clone.commit(files | {"touched.big": "3", "unsmudged.big": "4"})
    pointer = clone.git("show", "HEAD:unsmudged.big") + "\n"
    clone.write({"edited.big": CRLF, "touched.big": "3", "unsmudged.big": pointer, "empty.big": ""})
    assert tree_of(clone.path).read("edited.big").startswith(b"version https://git-lfs")
    as_in_git(clone)


def test_what_only_git_can_convert_is_an_error_until_it_is_staged(tmp_path):
    clone = Clone.new(tmp_path)
    clone.git("config", "filter.crypt.clean", f"touch {tmp_path}/ran; tr a-z n-za-m")
    attributes = "*.key filter=crypt\n*.wide working-tree-encoding=UTF-16LE\n"
    clone.commit({".gitattributes": attributes, "same.key": "abc", "edited.key": "abc"})
    clone.write({"edited.key": "abcd", "a.wide": "wide".encode("utf-16-le")})
    (tmp_path / "ran").unlink()
    tree = tree_of(clone.path)
    assert tree.read("same.key") == b"nop"
    assert "edited.key needs the filter crypt" in failure(tree, "edited.key")
    assert "a.wide has a working-tree-encoding" in failure(tree, "a.wide")
    assert not (tmp_path / "ran").exists()
    assert committed(clone) == entries(tree_of(clone.path))


def test_a_file_in_doubt_fails_alone(tmp_path):
    clone = Clone.new(tmp_path, dict.fromkeys(["conflict", "pipe", "fine"], "old"))
    clone.git("switch", "-c", "other")
    clone.commit({"conflict": "theirs"})
    clone.git("switch", "main")
    clone.commit({"conflict": "ours"})
    clone.git("merge", "other", check=False)
    clone.write({"pipe": None, "racing": "before"})
    os.mkfifo(clone.path / "pipe")
    tree = tree_of(clone.path)
    assert len(dict(tree.list(""))) == 4
    clone.write({"racing": "after"})
    assert "merge conflict" in failure(tree, "conflict")
    assert "no longer a regular file" in failure(tree, "pipe")
    assert "changed while it was read" in failure(tree, "racing")
    assert tree.read("fine") == b"old"


def test_an_index_that_cannot_be_read_is_an_error(tmp_path):
    clone = Clone.new(tmp_path, {"a": "1"})
    whole = (index := clone.path / ".git/index").read_bytes()
    clone.git("update-index", "--split-index")
    with pytest.raises(FetcherError, match="--no-split-index"):
        tree_of(clone.path)
    for damaged in (b"", whole[:-30], whole.replace(b"a\0", b"b\0")):
        index.write_bytes(damaged)
        with pytest.raises(FetcherError, match="is damaged"):
            tree_of(clone.path)


def test_a_large_file_has_its_id_but_is_never_loaded(tmp_path):
    large = random.Random(1).randbytes(5000) * 2000
    clone = Clone.new(tmp_path, {"packed": large, "delta": large + b"more", "small": "1"})
    clone.git("repack", "-ad")
    clone.commit({"loose": large + b"other"})
    clone.write({"untracked": large + b"new"})
    tree, names = tree_of(clone.path, max_file_bytes=len(large) - 1), ["packed", "delta", "loose"]
    tracemalloc.start()
    try:
        listed = {name: (entry.kind, entry.digest) for name, entry in tree.list("").items()}
        for name in [*names, "untracked"]:
            with pytest.raises(LimitExceeded, match=f"the size of {name}"):
                tree.read(name)
        assert tracemalloc.get_traced_memory()[1] < len(large) / 2
    finally:
        tracemalloc.stop()
    assert tree_of(clone.path, max_file_bytes=len(large) + 4).read("delta") == large + b"more"
    assert listed == committed(clone)


def test_reading_one_app_does_not_walk_the_others(tmp_path, monkeypatch):
    clone = Clone.new(tmp_path, {f"apps/{number}/a": "1" for number in range(30)})
    clone.write({"apps/7/a": "edited", "apps/8/a": "edited", "beside": "new"})
    tree, touched = tree_of(clone.path), set()

    def noting(call):
        def noted(path, *rest):
            touched.add(os.path.relpath(os.fsdecode(path), clone.path))
            return call(path, *rest)

        return noted

    with monkeypatch.context() as patch:
        for name in ("listdir", "lstat", "open"):
            patch.setattr(os, name, noting(getattr(os, name)))
        assert tree.read("apps/7/a") == b"edited"
    # One file is enough to show that `apps` exists.
    needed = {".", "apps", "apps/0", "apps/0/a", "apps/7", "apps/7/a"}
    assert {path for path in touched if ".git" not in path} == needed


def test_the_root_may_be_a_subfolder_or_a_plain_folder(tmp_path, home):
    files = {"a": CRLF, "a.log": "1", "b.tmp": "1", ".gitignore": "*.tmp\n"}
    clone = Clone.new(tmp_path, {".gitignore": "*.log\nout\n", ".gitattributes": "* text\n"})
    for folder in ("work/sub", "work/out/sub", "plain"):
        home.write({f"{folder}/{name}": content for name, content in files.items()})
    inside = entries(tree_of(clone.path / "sub"))
    assert (inside, list(inside)) == (committed(clone, "sub"), [".gitignore", "a"])
    for folder in ("work/out/sub", "plain"):
        tree = tree_of(tmp_path / folder)
        assert (list(tree.list("")), tree.read("a")) == (
            [".gitignore", "a", "a.log"],
            CRLF.encode(),
        )


def test_an_ignored_root_with_tracked_files_is_read_as_git_has_it(tmp_path):
    clone = Clone.new(tmp_path, {"out/a": "1", "out/b.tmp": "1"})
    clone.write({".gitignore": "out\n", "out/.gitignore": "*.tmp\n", "out/untracked": "1"})
    inside = entries(tree_of(clone.path / "out"))
    assert (inside, list(inside)) == (committed(clone, "out"), ["a", "b.tmp"])


@pytest.mark.parametrize("start", ["~", "."])
def test_a_condition_on_the_folder_holds_in_a_home_that_is_a_link(
    tmp_path, home, monkeypatch, start
):
    clone = Clone.new(tmp_path, {"a": "1"})
    clone.write({"b.mine": "1"})
    included = {
        "work.inc": "[core]\nexcludesFile = ~/mine\n",
        "mine": "*.mine\n",
        "link": Link("."),
    }
    home.write(included | {".gitconfig": f'[includeIf "gitdir:{start}/work/"]\npath = work.inc\n'})
    monkeypatch.setenv("HOME", str(tmp_path / "link"))
    assert list(as_in_git(clone)) == ["a"]


def test_files_that_core_worktree_puts_elsewhere_are_not_mistaken(tmp_path):
    clone = Clone.new(tmp_path, {"a": "1"})
    clone.git("config", "core.worktree", "..")
    assert list(as_in_git(clone)) == ["a"]
    clone.git("config", "core.worktree", "../..")
    with pytest.raises(FetcherError, match="puts the files of"):
        tree_of(clone.path)
