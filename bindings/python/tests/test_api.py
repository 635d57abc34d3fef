"""The package's public names and signatures are those in api.txt. A line that is gone breaks users."""

import inspect
import os
import typing
from pathlib import Path

import llamero

RECORD = Path(__file__).with_name("api.txt")
PROTOCOLS = {f"__{name}__" for name in "init enter exit iter next aiter anext await add sub mul truediv len".split()}


def parameters(function):
    """Annotations are left out, since their text differs between versions of Python."""
    signature = inspect.signature(function)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    return str(inspect.Signature(bare))


def describe(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from describe(f"{name}.{member}", getattr(value, member))
    elif typing.is_typeddict(value):
        yield from (f"{name}[{key!r}]" for key in value.__annotations__)
    elif inspect.isclass(value):
        yield name
        if issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-3])
            return
        if value.__text_signature__:
            yield name + value.__text_signature__
        yield from (f"{name}.{field}" for field in getattr(value, "__dataclass_fields__", ()))
        for member in set(dir(value)) - set(dir(object)) | ({"__init__"} & set(vars(value))):
            if not member.startswith("_") or member in PROTOCOLS:
                yield from describe(f"{name}.{member}", getattr(value, member))
    else:
        yield name + (parameters(value) if callable(value) else "")


def test_the_api_is_as_recorded():
    lines = sorted(set(describe("llamero", llamero)))
    if os.environ.get("LLAMERO_UPDATE_SNAPSHOTS"):
        RECORD.write_text("".join(f"{line}\n" for line in lines))
    assert lines == RECORD.read_text().splitlines()
