"""A device that computes on the CPU but, like a GPU, does not mix with it. It goes by the name `meta`."""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        shape = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = cls._make_wrapper_subclass(cls, values.shape, **shape, device="meta")
        tensor.held = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise AssertionError("It is used outside `other_device`.")

    def tolist(self):
        return self.held.tolist()


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        named = dict(named or {})
        tensors = [one for one in tree_leaves((arguments, named)) if isinstance(one, torch.Tensor)]
        is_remote = any(isinstance(one, Remote) for one in tensors)
        if operator.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            assert isinstance(arguments[0], Remote) or not is_remote, f"{operator} mixes devices"
        elif is_remote and operator is not aten.copy_.default:
            assert all(isinstance(one, Remote) or not one.dim() for one in tensors), f"{operator} mixes devices"
        if named.get("device") is not None:
            is_remote, named["device"] = named["device"].type == "meta", torch.device("cpu")
        held, named = tree_map_only(Remote, lambda one: one.held, (arguments, named))
        result = operator(*held, **named)
        if held and result is held[0]:
            return arguments[0]
        return tree_map_only(torch.Tensor, Remote, result) if is_remote else result


class Constants(TorchFunctionMode):
    """torch makes a tensor of Python's numbers without its dispatcher."""

    def __torch_function__(self, function, types, arguments=(), named=None):
        named = named or {}
        if function in (torch.tensor, torch.as_tensor) and str(named.get("device")) == "meta":
            return function(*arguments, **named | {"device": "cpu"}).to("meta")
        if function is torch.Tensor.__getitem__ and isinstance(arguments[1], list):
            return arguments[0][torch.tensor(arguments[1], dtype=torch.long)]
        return function(*arguments, **named)


@contextmanager
def other_device():
    with Operators(), Constants():
        yield
