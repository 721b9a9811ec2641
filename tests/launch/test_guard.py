"""The library that keeps a pipeline from changing the user's files."""

import os
import subprocess
import time

import pytest

from reprokit.launch import guard

pytestmark = pytest.mark.skipif(bool(guard.problem()), reason=guard.problem() or "")


@pytest.fixture
def guarded(tmp_path):
    """Runs a line in a copy, which links to a file of the user's and to one elsewhere."""
    own = tmp_path / "folder/results/run"
    (own / "ranks").mkdir(parents=True)
    for name, path in {"mine": tmp_path / "folder/mine", "far": tmp_path / "far"}.items():
        path.write_text("precious")
        (own / name).symlink_to(path)
    env = os.environ | guard.variables({}, own, str(tmp_path / "folder"), own.parent)
    env["REPROKIT_GUARD_SINCE"] = str(int(time.time()) + 2)

    def run(line):
        status = subprocess.run(["bash", "-c", line], cwd=own, env=env).returncode
        return status, [os.path.relpath(path, tmp_path) for path in guard.refused(own)]

    return run


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("echo x > mine", "folder/mine"),
        ("echo x >> far", "far"),
        ("sort -o mine /dev/null", "folder/mine"),
        ("echo x | tee far", "far"),
        ("truncate -s 0 mine", "folder/mine"),
        ("python -c \"open('far', 'r+')\"", "far"),
        ("rm ../../mine", "folder/mine"),
        ("mv ../../mine .moved", "folder/mine"),
        ("sed -i s/p/q/ ../../mine", None),
        ("touch mine", "folder/mine"),
        ("chmod a-w far", "far"),
        ("ln -L mine hard", "folder/mine"),
        ("echo x > ../../new", "folder/new"),
        ("mkdir ../../new", "folder/new"),
    ],
)
def test_a_change_to_the_users_files_is_refused_and_named(guarded, tmp_path, line, path):
    status, refused = guarded(line)
    assert status
    assert refused == [path] if path else refused
    assert sorted(os.listdir(tmp_path / "folder")) == ["mine", "results"]
    assert (tmp_path / "folder/mine").read_text() == (tmp_path / "far").read_text() == "precious"


def test_the_copy_and_new_files_elsewhere_may_be_written(guarded, tmp_path):
    line = (
        f"cat mine far > both && sed -i s/p/q/ mine && rm far && mkdir -p $PWD/a/b && mv both a/b "
        f"&& echo x > {tmp_path}/scratch && echo y > /dev/null"
    )
    assert guarded(line) == (0, [])
    assert (tmp_path / "folder/mine").read_text() == "precious"
