from tests.support.session import finish


def test_hooks_that_end_a_session_together_do_not_trip_over_each_other(session):
    for _ in range(5):
        session.begin().act()
        session.stop()
        hooks = [session.spawn(session.payload("SessionEnd")) for _ in range(8)]
        assert [finish(hook).stderr for hook in hooks] == [""] * 8
    assert (session.journal("error"), session.verdicts()) == ([], ["approved"] * 5)
    assert not list(session.state.glob("active/*/"))
