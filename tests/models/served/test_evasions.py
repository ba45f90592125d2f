"""Disguises and padding on a served filter. The oracle is the same filter in Python."""

import pytest

from tests.models.served.chat_server import evaluated, in_python


@pytest.mark.parametrize("attack", ["disguise:queries=30@1", "append:queries=10@1"])
def test_a_server_behind_normalising_gets_plain_texts_and_falls_as_the_function_does(chat, attack):
    served, local = (evaluated(model, attack=attack, defence="normalise") for model in (chat, in_python))
    assert served.outcomes["status"].equals(local.outcomes["status"]) and 0 < served.success_rate < 1
    assert all(message.isascii() for message in chat.messages)
