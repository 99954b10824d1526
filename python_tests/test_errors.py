import pytest

from dgnn_fast.errors import InputError, command_line

MESSAGES = {
    "--batch-size must be above 0": "batch_size must be above 0",
    "lower --learning-rate": "lower learning_rate=",
    "pass --test 0, or --every 2h.": "pass test=0, or every='2h'.",
    "--model history has none; --model is needed": "model='history' has none; model= is needed",
    "add --overwrite or --no-memory": "add overwrite=True or memory=False",
    "as in --columns src,dst,time or --time NAME": "as in columns='src,dst,time' or time=NAME",
    "it's in --time-format '%d/%m'": "it's in time_format='%d/%m'",
    "'--x' or `train --out RUN` a--b": "'--x' or `train --out RUN` a--b",
}


@pytest.mark.parametrize(("flags", "keywords"), MESSAGES.items())
def test_an_error_names_options_as_its_caller_writes_them(flags, keywords):
    assert str(InputError(flags)) == keywords
    with command_line():
        assert str(InputError(flags)) == flags
