"""The `gipl` command. Each subcommand imports what it needs when it runs."""

import argparse
import atexit
import gc
import io
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path

import gipl
from gipl.errors import UserError, os_message
from gipl.stopping import Stopped


def _score(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a number from 0 to 1")


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a whole number from 1 up")
    return int(text)


def _add_output_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--min-score", metavar="S", type=_score, help="the lowest score kept (default: the run's own)")
    command.add_argument("--refine", choices=("auto", "none"), default="auto", help="none leaves out the second stage")


def _add_weights_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument("--weights", metavar="PATH", help="the run's pretrained weights, if they have moved")
    command.add_argument(
        "--refine-weights",
        metavar="PATH",
        nargs="+",
        default=[],
        help="likewise its second stage's encoder and segmenter",
    )


def _add_plugin_flags(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--allow", metavar="CLASS", action="append", default=[], help="let the run import a detector that is not gipl's"
    )
    command.add_argument(
        "--config-dir", "-cd", metavar="DIR", type=Path, help="the folder of your own classes and YAML"
    )


def _parsers() -> tuple[argparse.ArgumentParser, Mapping[str, argparse.ArgumentParser]]:
    """The main parser, and that of each command."""
    parser = argparse.ArgumentParser(prog="gipl", description="Adapt a detector to a new domain from a few boxes.")
    parser.add_argument("--version", action="version", version=f"gipl {gipl.__version__}")
    parser.epilog = 'For tab completion, run: eval "$(gipl -sc install=bash)"'
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND", dest="command")
    commands.add_parser("train", help="train and score a detector; with no settings, the demo")
    check = commands.add_parser("check", help="show what a dataset holds, and what is wrong with it")
    check.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="as in training: dataset=voc dataset.root=DIR")
    check.add_argument("--json", dest="as_json", action="store_true", help="print the summary as one JSON object")
    check.add_argument("--config-dir", "-cd", metavar="DIR", type=Path, help="a folder of your own YAML files")
    check.add_argument("--config-name", "-cn", metavar="NAME", default="config", help="your own main YAML file in it")
    predict = commands.add_parser(
        "predict",
        help="find objects in new images, with a finished run or from the names of classes",
        usage="%(prog)s (RUN_DIR | --classes NAME,NAME) INPUT... --out DIR [options]",
    )
    predict.add_argument(
        "paths", metavar="RUN_DIR INPUT", type=Path, nargs="+", help="a run, then images, folders or videos"
    )
    predict.add_argument("--classes", dest="names", metavar="NAME,NAME", help="what to find, in place of a run")
    predict.add_argument(
        "--format",
        dest="form",
        choices=("coco", "yolo", "voc", "labelme"),
        default="coco",
        help="also write a label file for each image, to correct in a labelling tool",
    )
    predict.add_argument("--out", metavar="DIR", type=Path, required=True, help="where to write boxes and pictures")
    _add_output_flags(predict)
    predict.add_argument("--every", metavar="N", type=_count, help="take one frame in so many of a video (default: 1)")
    evaluate = commands.add_parser("eval", help="score a finished run on labelled images, and show its mistakes")
    evaluate.add_argument("run", metavar="RUN_DIR", type=Path, help="the run folder that training printed")
    evaluate.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="the dataset (default: the run's own)")
    evaluate.add_argument("--out", metavar="DIR", type=Path, required=True, help="where to write the figures and page")
    evaluate.add_argument(
        "--map",
        dest="pairs",
        metavar="DATASET_NAME=MODEL_NAME",
        nargs="+",
        action="extend",
        default=[],
        help="classes that are the same under different names",
    )
    export = commands.add_parser("export", help="write a finished run's model as one ONNX file")
    export.add_argument("run", metavar="RUN_DIR", type=Path, help="the run folder that training printed")
    export.add_argument("--out", metavar="DIR", type=Path, required=True, help="where to write model.onnx")
    _add_output_flags(export)
    export.add_argument("--float32", action="store_true", help="use no int8, and only ONNX's standard operators")
    export.add_argument("--single-tile", action="store_true", help="for a tiled run: a model that takes one tile")
    for command in (predict, evaluate, export):
        _add_weights_flags(command)
    for command in (predict, evaluate):
        _add_plugin_flags(command)
    download = commands.add_parser("download", help="build the benchmark's datasets from their public sources")
    download.add_argument("words", metavar="NAME", nargs="*", help="datasets, and data_dir=DIR (default: data)")
    download.add_argument(
        "--server",
        metavar="URL",
        default="https://raw.githubusercontent.com",
        help="a mirror that has each file at URL/OWNER/REPOSITORY/COMMIT/PATH",
    )
    status = commands.add_parser("status", help="show which runs are queued, running, finished or failed")
    status.add_argument("output", metavar="OUTPUT_DIR", type=Path, help="the output_dir of the runs")
    report = commands.add_parser("report", help="make the tables, plots and page of a study")
    report.add_argument("output", metavar="OUTPUT_DIR", type=Path, help="the output_dir of the runs, or one run folder")
    report.add_argument(
        "--metric", choices=("AP50", "AP", "VOC07"), default="AP50", help="the score in the views and plots"
    )
    report.add_argument("--wandb", action="store_true", help="also make a W&B run with the tables and plots")
    submit = commands.add_parser("submit", help="write the challenge's nine files from finished runs")
    submit.add_argument("output", metavar="OUTPUT_DIR", type=Path, help="the output_dir of the runs")
    submit.add_argument("--out", metavar="DIR", type=Path, required=True, help="where to write the files")
    submit.add_argument("--only", metavar="KEY=VALUE", nargs="+", action="extend", default=[], help="choose among runs")
    return parser, commands.choices


def _dispatch(arguments: Sequence[str]) -> None:
    parser, commands = _parsers()
    if not {"-sc", "--shell-completion"}.isdisjoint(arguments):
        from gipl.commands.completion import complete

        complete(arguments, list(commands))
        return
    if not arguments or arguments[0] not in commands or "--version" in arguments:
        parser.parse_args(["--version"] if "--version" in arguments else arguments or ["--help"])  # it exits
    name, *rest = arguments
    # Each command is a function of its own name, in a module of that name. Hydra parses the arguments of train.
    options = {"arguments": rest} if name == "train" else vars(commands[name].parse_intermixed_args(rest))
    getattr(import_module(f"gipl.commands.{name}"), name)(**options)


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log file's encoding may lack the letters of a class name
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # or Python would take seconds to collect torch's modules before it exits
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.errno is None:
            raise
        sys.exit(f"Error: {os_message(error)}")
    except (KeyboardInterrupt, Stopped) as stop:
        print("Stopped. The same command resumes from here.", file=sys.stderr)
        sys.exit(128 + stop.number if isinstance(stop, Stopped) else 130)
