"""What holds for each stream op, on each device."""

from dataclasses import replace
from itertools import product

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from dgnn_fast import ops
from python_tests.ops.cases import CASES, Inputs, copied, outcome

every_op = pytest.mark.parametrize("case", CASES, ids=str)
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 8e-3, torch.bfloat16: 6e-2}


def where(condition):
    return pytest.mark.parametrize("case", list(filter(condition, CASES)), ids=str)


@pytest.fixture(autouse=True)
def has_a_kernel(device, case):
    if case.cpu_only and device.type != "cpu":
        pytest.skip("the op has no CUDA kernel")


def assert_matches_reference(case, inputs, prepare=copied):
    if case.dtypes and inputs.dtype not in case.dtypes:
        inputs = replace(inputs, dtype=case.dtypes[0])
    arguments = case.make(inputs)
    exact = copied(arguments, lambda a: a.double() if a.dtype == inputs.dtype else a)
    wanted = outcome(case, case.reference, exact)
    for got, want in zip(outcome(case, case.op, prepare(arguments)), wanted, strict=True):
        is_gradient = case.gradient and got.dtype == torch.float64
        if got.dtype == want.dtype != inputs.dtype and not is_gradient:  # ids, masks and times
            assert torch.equal(got, want)
        else:
            tolerance = TOLERANCE[inputs.dtype]
            assert_close(got.double(), want, atol=tolerance, rtol=tolerance)


@every_op
@given(
    rows=st.integers(0, 20),
    width=st.sampled_from([1, 3, 4, 17, 37, 100, 131]),
    nodes=st.integers(1, 12),
    slots=st.integers(1, 5),
    hub=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    time_dtype=st.sampled_from([torch.float64, torch.int64]),
    seed=st.integers(0, 1000),
)
def test_matches_reference(case, device, rows, width, nodes, slots, hub, dtype, time_dtype, seed):
    inputs = Inputs(device, dtype, rows, width, nodes, slots, hub, time_dtype, seed)
    assert_matches_reference(case, inputs)


@every_op
@pytest.mark.sanitized
@pytest.mark.parametrize(
    "sizes",
    [{"rows": 0}, {"rows": 45, "hub": True}, {"width": 133}, {"rows": 2, "nodes": 2, "slots": 35}],
    ids=["empty", "hub", "wide", "more slots than lanes"],
)
def test_awkward_sizes(case, device, sizes):
    assert_matches_reference(case, Inputs(device, **sizes))


@where(lambda case: not case.dtypes)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(case, device, dtype):
    assert_matches_reference(case, Inputs(device, dtype, width=19))


@every_op
def test_strided_and_int32_inputs(case, device):
    def prepare(arguments):
        arguments = copied(arguments)
        for position, given_as in enumerate(arguments):
            if torch.is_tensor(given_as) and position not in case.state:
                narrow = given_as.int() if position in case.indices else given_as
                arguments[position] = torch.stack((narrow, narrow), -1)[..., 0]
        return arguments

    assert_matches_reference(case, Inputs(device), prepare)


@where(lambda case: case.gradient)
def test_gradcheck(case, device):
    arguments = case.make(Inputs(device, torch.float64, rows=3, width=3, nodes=4))
    for position in case.gradient:
        arguments[position].requires_grad_()
    assert torch.autograd.gradcheck(case.op, arguments, fast_mode=True)


@every_op
@pytest.mark.cpu_kernels
def test_large_input_gives_the_same_bits_on_any_threads(case, device):
    inputs = Inputs(device, torch.float32, rows=3000, width=37, nodes=900, slots=10, hub=True)
    arguments, before, outcomes = case.make(inputs), torch.get_num_threads(), []
    try:
        for threads in (1, 2):
            torch.set_num_threads(threads)
            outcomes.append(outcome(case, case.op, copied(arguments)))
    finally:
        torch.set_num_threads(before)
    assert all(map(torch.equal, *outcomes))
    assert_matches_reference(case, Inputs(device, torch.float64, 3000, 37, 900, 10, hub=True))


@where(lambda case: case.indices)
@pytest.mark.sanitized
@pytest.mark.parametrize("bad", [-1, 7, 2**40])
def test_bad_index_raises_and_changes_nothing(case, device, bad):
    for position in case.indices:
        arguments = case.make(Inputs(device))
        arguments[position].view(-1)[-1] = bad
        before = copied(arguments)
        error, words = (
            (ValueError, "out of range")
            if case.cpu_only
            else (IndexError, f"holds {bad} at position")
        )
        with pytest.raises(error, match=f"{case.name}: .* {words}"):
            case.op(*arguments)
            ops.check_indices(device)
        assert all(torch.equal(arguments[p], before[p]) for p in case.state)
    assert_matches_reference(case, Inputs(device))


@where(lambda case: case.times)
@pytest.mark.sanitized
@pytest.mark.parametrize("bad", ["nan", "inf", "-inf"])
def test_a_time_that_is_not_finite_raises_and_changes_nothing(case, device, bad):
    for position in case.times:
        arguments = case.make(Inputs(device))
        arguments[position].view(-1)[-1] = float(bad)
        before = copied(arguments)
        with pytest.raises(ValueError, match=f"{case.name}: .* holds {bad} at position"):
            case.op(*arguments)
            ops.check_indices(device)
        assert all(torch.equal(arguments[p], before[p]) for p in case.state)


@where(lambda case: case.state and not case.gradient)
@pytest.mark.sanitized
def test_a_view_of_the_state_is_read_as_it_was_before_the_call(case, device):
    good, tried = case.make(Inputs(device, rows=5)), 0
    tensors = [position for position, given in enumerate(good) if torch.is_tensor(given)]
    for position, holder in product(set(tensors) - set(case.state), case.state):
        given = good[position]
        if given.dtype != good[holder].dtype or given.numel() > good[holder].numel():
            continue
        arguments = copied(good)
        arguments[position] = (
            arguments[holder].view(-1)[: given.numel()].view_as(given).copy_(given)
        )
        wanted = outcome(case, case.op, copied(arguments))
        assert_close(outcome(case, case.op, arguments), wanted, rtol=0, atol=0, equal_nan=True)
        tried += 1
    if not tried:
        pytest.skip("no input has the dtype of any state")


@every_op
def test_bad_shape_dtype_or_device_raises_and_changes_nothing(case, device):
    spoilers = [lambda a: a[None, None], lambda a: a.to(torch.int16)]
    if device.type == "cuda":
        spoilers.append(lambda a: a.cpu())
    good = case.make(Inputs(device))
    for position in (p for p, a in enumerate(good) if torch.is_tensor(a)):
        for spoil in spoilers:
            arguments = copied(good)
            arguments[position] = spoil(arguments[position])
            if case.name == "adam_step" and position in (4, 5) and spoil is spoilers[0]:
                continue  # A gradient may have any shape.
            if case.name == "take_rows" and position == 0:
                continue  # So may a table, and any dtype.
            if (
                case.name == "neighbor_attention"
                and position in (0, 4, 5, 6)
                and spoil is spoilers[1]
            ):
                continue  # These are converted.
            with pytest.raises(ValueError, match=f"{case.name}: "):
                case.op(*arguments)
            assert all(torch.equal(arguments[p], good[p]) for p in case.state if p != position)


class NativeCalls(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        if op.namespace == "dgnn_fast":
            wanted = [getattr(a, "requires_grad", False) for a in arguments]
            self.calls.append((op, copied(arguments), wanted))
        return op(*arguments, **keywords or {})


@every_op
@pytest.mark.cpu_kernels
def test_opcheck(case, device):
    with NativeCalls() as seen:
        outcome(case, case.op, list(case.make(Inputs(device))))
    assert len(seen.calls) == (2 if case.gradient else 1)
    for op, arguments, wanted in seen.calls:
        for argument, gradient in zip(arguments, wanted, strict=True):
            if gradient and "backward" not in str(op):
                argument.requires_grad_()
        torch.library.opcheck(op, tuple(arguments))


@every_op
@pytest.mark.cpu_kernels
def test_compiles_whole_with_dynamic_sizes(case, device):
    torch.compiler.reset()
    compiled = torch.compile(case.op, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (9, 14):
        arguments = case.make(Inputs(device, rows=rows))
        wanted = outcome(case, case.op, copied(arguments))
        assert_close(outcome(case, compiled, copied(arguments)), wanted)
