import pytest

from controller.errors import HookFailed, NotOurs, raise_together


@pytest.mark.parametrize(
    ("count", "message"),
    [(0, "first"), (4, "first\n0\n1\n2\n3"), (6, "first\n0\n1\n2\n3\nAnd 2 more.")],
)
def test_errors_raised_together_have_the_first_ones_class(count, message):
    with pytest.raises(NotOurs) as raised:
        raise_together([NotOurs("first"), *(HookFailed(str(n)) for n in range(count))])
    assert (raised.value.reason, raised.value.message) == ("NotOurs", message)
