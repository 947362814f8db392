"""A second device, simulated on the CPU, that is as strict as a GPU.

    with second_device() as device:
        ratherthan.index(model, images)

Inside, the device "auto" is the simulated one. An operator that gets tensors of both devices raises `MixedDevices`,
and NumPy cannot read its tensors. Leaving the block raises too if a mix was caught and swallowed, or if nothing ran
on the device. Only the thread that entered can put tensors there.
"""

import sys
import traceback
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from ratherthan.graph import devices

# Autograd accepts "meta" without any driver. The index tells it from the plain meta that libraries use themselves.
DEVICE, CPU = torch.device("meta", 1), torch.device("cpu")

aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class MixedDevices(AssertionError):
    pass


class OnDevice(torch.Tensor):
    """Claims to be on DEVICE, and keeps its values in the CPU tensor `held`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _run(operator, args, kwargs or {})

    def tolist(self):
        return self.held.tolist()

    def __format__(self, spec):
        return format(self.held, spec)

    def __repr__(self):
        return f"OnDevice({self.held})"


def _check(operator, args, kwargs):
    """CUDA's rules: copies may cross, and the CPU may supply single numbers and the indices of a GPU tensor."""
    if operator.overloadpacket is aten.copy_:
        return
    if operator.overloadpacket in _INDEXING and isinstance(args[0], OnDevice):
        args = (args[0], *args[2:])
    for place, leaf in enumerate(tree_leaves((args, kwargs))):
        is_written = place == 0 and operator._schema.is_mutable
        on_cpu = isinstance(leaf, torch.Tensor) and not isinstance(leaf, OnDevice) and (leaf.ndim or is_written)
        if on_cpu or isinstance(leaf, torch.Generator):
            raise MixedDevices(f"{operator} got arguments on both the CPU and the second device")


def _run(operator, args, kwargs):
    given = {id(leaf.held): leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, OnDevice)}
    target = kwargs.get("device")
    if not given and target != DEVICE:
        return operator(*args, **kwargs)
    if given:
        _check(operator, args, kwargs)
    stays = target in (None, DEVICE) and (operator.overloadpacket is not aten.copy_ or isinstance(args[0], OnDevice))
    args, kwargs = tree_map(lambda leaf: leaf.held if isinstance(leaf, OnDevice) else leaf, (args, kwargs))
    result = operator(*args, **kwargs | ({"device": CPU} if target == DEVICE else {}))

    def placed(leaf):
        if not stays or not isinstance(leaf, torch.Tensor):
            return leaf
        same = given.get(id(leaf)) if operator._schema.is_mutable else None
        return same if same is not None and same.shape == leaf.shape else OnDevice(leaf)

    return tree_map(placed, result)


class _Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.mixes, self.was_used = [], False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.was_used |= OnDevice in types
        try:
            return _run(operator, args, kwargs or {})
        except MixedDevices as error:
            self.mixes.append(f"{error}\n{''.join(traceback.format_stack(limit=8))}")
            raise


class _Constructors(TorchFunctionMode):
    """What makes a tensor of Python's numbers does not pass the dispatcher, and would drop them on "meta"."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            function, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": DEVICE} | kwargs
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], OnDevice):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            values = [torch.tensor(v, dtype=args[0].dtype) if isinstance(v, int | float) else v for v in args[2:]]
            args = (args[0], tuple(map(_index_tensor, index)), *values)
        return function(*args, **kwargs)


def _index_tensor(index):
    if isinstance(index, list | range) or type(index).__module__ == "numpy":
        return torch.as_tensor(index) if not hasattr(index, "__len__") or len(index) else torch.zeros(0, dtype=int)
    return index


def _outside(function):
    def call(*args, **kwargs):
        with _disable_current_modes():
            return function(*args, **kwargs)

    return call


@contextmanager
def second_device():
    import ratherthan

    for name in ratherthan.__all__:  # They are imported on first use, which must not be while they are patched.
        getattr(ratherthan, name)
    pick, autocast = devices.pick_device, torch.autocast
    operators = _Operators()

    def pick_device(name="auto"):
        return DEVICE if name in ("auto", DEVICE) else pick(name)

    class Autocast(autocast):
        def __init__(self, device_type, *args, **kwargs):
            super().__init__("cpu" if device_type == DEVICE.type else device_type, *args, **kwargs)

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("ratherthan.") and vars(module).get("pick_device") is pick and module is not devices:
                stack.enter_context(mock.patch.object(module, "pick_device", pick_device))
        stack.enter_context(mock.patch.object(torch, "autocast", Autocast))
        stack.enter_context(mock.patch("torch.optim.adam._device_dtype_check_for_fused"))
        # Tracing happens on the CPU, with modes of its own.
        stack.enter_context(mock.patch.object(torch.export, "export", _outside(torch.export.export)))
        program = torch.export.ExportedProgram
        stack.enter_context(mock.patch.object(program, "run_decompositions", _outside(program.run_decompositions)))
        with _Constructors(), operators:
            yield DEVICE
    if operators.mixes:
        raise MixedDevices(operators.mixes[0])
    assert operators.was_used, "Nothing ran on the second device."
