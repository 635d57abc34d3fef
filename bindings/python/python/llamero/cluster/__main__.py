"""The command line."""

import argparse
import importlib.util
import math
import os
import sys

from .. import Error, _native
from ._layout import Flags, Layout

EPILOG = """\
Every other flag is that of `llamero serve`, and applies to each replica: -m, -hf, --host, --port, --api-key, -c, -np
and so on. -t is the threads of each process; by default they share the cluster's cores.

examples:
  python -m llamero.cluster serve -m model.gguf --replicas 2
  python -m llamero.cluster serve -m /models/large.gguf --address auto --stages 4
"""
# Each stage's lines are wanted, however alike they are.
RAY_DEFAULTS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DEDUP_LOGS": "0"}
# Despite its name, the first keeps Ray on loopback on every system. Serve opens one port regardless; a token guards it.
LOCAL_RAY_DEFAULTS = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token"}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a whole number above 0, not {text!r}")
    return int(text)


def _gpus(text: str) -> float:
    try:
        amount = float(text)
    except ValueError:
        amount = math.nan
    if not (0 <= amount < 1 or (amount >= 1 and amount.is_integer())):
        raise argparse.ArgumentTypeError(f"expected a whole number or a fraction below 1, not {text!r}")
    return amount


def _parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(prog="python -m llamero.cluster", add_help=False, allow_abbrev=False)
    serve = parser.add_subparsers(dest="command", required=True).add_parser(
        "serve",
        help="serve a model's HTTP APIs",
        description="Serves the routes of `llamero serve` from a Ray cluster.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        # With -h defined, -hf would be read as that.
        add_help=False,
        allow_abbrev=False,
    )
    serve.add_argument("--address", metavar="RAY", help="the cluster's head, or auto [default: start a local Ray]")
    serve.add_argument("--replicas", metavar="N", type=_positive, default=1, help="copies of the model [default: 1]")
    serve.add_argument("--stages", metavar="K", type=_positive, default=1, help="processes of each copy [default: 1]")
    serve.add_argument("--gpus", metavar="N", type=_gpus, help="GPUs of each process [default: an equal share]")
    for each in (parser, serve):
        each.add_argument("--help", action="help", help="show this text")
    return parser.parse_known_args(["--help" if word == "-h" else word for word in sys.argv[1:]])


def main() -> int:
    options, flags = _parse()
    try:
        deployment = _native.Deployment(flags)
        deployment.check(options.stages)
        settings = deployment.settings()
        if any(importlib.util.find_spec(name) is None for name in ("ray", "aiohttp")):
            raise Error('Ray is not installed; run: pip install "llamero[cluster]"')
        # Ray reads these when it is imported.
        for name, value in (RAY_DEFAULTS | (LOCAL_RAY_DEFAULTS if options.address is None else {})).items():
            os.environ.setdefault(name, value)
        from ._launch import serve

        serve(options.address, Layout(options.replicas, options.stages, options.gpus), Flags.here(flags), settings)
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
