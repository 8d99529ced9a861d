"""The `gipl` command. Each subcommand imports what it needs when it runs."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path

from gipl.errors import UserError, os_message
from gipl.stopping import Stopped


def _score(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text} is not a number from 0 to 1")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gipl", description="Adapt a detector to a new domain from a few boxes.")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND", dest="command")
    commands.add_parser("train", help="train and score a detector; with no settings, the demo")
    check = commands.add_parser("check", help="show what a dataset holds, and what is wrong with it")
    check.add_argument("overrides", metavar="KEY=VALUE", nargs="*", help="as in training: dataset=voc dataset.root=DIR")
    check.add_argument("--json", dest="as_json", action="store_true", help="print the summary as one JSON object")
    predict = commands.add_parser("predict", help="find objects in new images with a finished run")
    predict.add_argument("run", metavar="RUN_DIR", type=Path, help="the run folder that training printed")
    predict.add_argument("inputs", metavar="INPUT", type=Path, nargs="+", help="images, or folders with images in them")
    predict.add_argument("--out", metavar="DIR", type=Path, required=True, help="where to write boxes and pictures")
    predict.add_argument("--min-score", metavar="S", type=_score, help="the lowest score kept (default: the run's own)")
    predict.add_argument("--weights", metavar="PATH", help="the run's pretrained weights, if they have moved")
    status = commands.add_parser("status", help="show which runs are queued, running, finished or failed")
    status.add_argument("output", metavar="OUTPUT_DIR", type=Path, help="the output_dir of the runs")
    report = commands.add_parser("report", help="make the tables, plots and page of a study")
    report.add_argument("output", metavar="OUTPUT_DIR", type=Path, help="the output_dir of the runs")
    report.add_argument(
        "--metric", choices=("AP50", "AP", "VOC07"), default="AP50", help="the score in the views and plots"
    )
    report.add_argument("--wandb", action="store_true", help="also make a W&B run with the tables and plots")
    submit = commands.add_parser("submit", help="write the challenge's nine files from finished runs")
    submit.add_argument("output", metavar="OUTPUT_DIR", type=Path, help="the output_dir of the runs")
    submit.add_argument("--out", metavar="DIR", type=Path, required=True, help="where to write the files")
    submit.add_argument("--only", metavar="KEY=VALUE", nargs="+", action="extend", default=[], help="choose among runs")
    return parser


def _dispatch(arguments: Sequence[str]) -> None:
    if arguments and arguments[0] == "train":  # its arguments are Hydra's
        from gipl.launch import train

        train(arguments[1:])
        return
    if arguments and arguments[0] == "check":  # argparse cannot take a flag between the overrides
        arguments = ["check", *sorted(arguments[1:], key=lambda word: word.startswith("-"))]
    options = vars(_parser().parse_args(arguments or ["--help"]))
    match options.pop("command"):
        case "check":
            from gipl.check import check

            check(**options)
        case "submit":
            from gipl.report.submission import submit

            submit(**options)
        case "predict":
            from gipl.predict import predict

            predict(**options)
        case "status":
            from gipl.runs.overview import show_status

            show_status(**options)
        case "report":
            from gipl.report.command import report

            report(**options)


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a log file's encoding may lack the letters of a class name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments)
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.errno is None:
            raise
        sys.exit(f"Error: {os_message(error)}")
    except (KeyboardInterrupt, Stopped) as stop:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        sys.exit(128 + stop.number if isinstance(stop, Stopped) else 130)
