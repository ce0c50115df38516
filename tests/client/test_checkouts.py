import pytest

from guard.client.checkouts import Checkout


@pytest.mark.parametrize(
    ("gitdir", "main"),
    [
        ("../repo/.git/worktrees/side", "repo"),
        ("../repo/.git/modules/side", "side"),
        ("../repo/.git/worktrees/other/modules/side", "side"),
    ],
)
def test_only_a_worktree_has_a_main_checkout_elsewhere(tmp_path, gitdir, main):
    (tmp_path / "side/deep").mkdir(parents=True)
    (tmp_path / "side/.git").write_text(f"gitdir: {gitdir}\n")
    checkout = Checkout.around(str(tmp_path / "side/deep"))
    assert (checkout.top, checkout.main) == (str(tmp_path.resolve() / "side"), str(tmp_path.resolve() / main))
