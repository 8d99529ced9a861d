"""A run's copy on W&B. Whatever goes wrong there, the run goes on, and the same command sends the copy later."""

import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from PIL import ImageOps

from gipl.config.schema import LoggerConfig
from gipl.data.images import load_image
from gipl.data.records import Image
from gipl.errors import UserError, first_line
from gipl.files import read_json, write_json
from gipl.planning.identity import identity_of
from gipl.planning.plan import Plan
from gipl.store.curves import Point
from gipl.store.result import AT_THRESHOLD, WORST, Result, read_analysis
from gipl.terminal import say

UPLOAD_RECORD = "wandb.json"
OFFLINE_MODES = ("offline", "dryrun", "disabled")
IMAGES = 8  # of each round's labels, and of the predictions
SIDE = 1024
SECONDS_TO_FINISH = 60  # less than a job's warning of its time limit


def import_wandb() -> Any:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # or even an offline run would report to W&B's makers
    os.environ.setdefault("WANDB_SILENT", "true")
    import wandb

    return wandb


def check_key(logger: LoggerConfig) -> None:
    """W&B itself would complain only once the job has left the queue."""
    if logger.offline or os.environ.get("WANDB_MODE") in OFFLINE_MODES:
        return
    remedy = "Run `wandb login`, or keep the logs for later with WANDB_MODE=offline."
    try:
        if import_wandb().setup().settings.mode in OFFLINE_MODES:  # as `wandb offline` sets it, in a settings file
            return
        logged_in = import_wandb().login(verify=True, prompt=False)
    except Exception as error:  # W&B's own errors, and those of its HTTP client
        raise UserError(f"W&B cannot be used: {cause(error)} {remedy}") from error
    if not logged_in:
        raise UserError(f"W&B has no key on this machine. {remedy}")


def cause(error: Exception) -> str:
    text = first_line(error).rstrip(".")
    return (text.replace(key, "***") if (key := os.environ.get("WANDB_API_KEY")) else text) + "."


def group_of(logger: LoggerConfig, output: Path) -> str:
    return logger.group or output.resolve().name


def open_run(logger: LoggerConfig, output: Path, name: str, job_type: str, config: dict[str, Any]) -> Any:
    wandb = import_wandb()
    settings = wandb.Settings(
        console="off",
        disable_git=True,
        save_code=False,
        x_disable_stats=True,
        finish_timeout=SECONDS_TO_FINISH,
        finish_timeout_raises=True,
    )
    return wandb.init(
        entity=logger.entity,
        project=logger.project,
        group=group_of(logger, output),
        name=name,
        job_type=job_type,
        id=uuid.uuid4().hex[:12],  # offline attempts with one id would overwrite each other when they are synced
        config=config,
        dir=output.resolve(),  # W&B's own process keeps the working folder of the first run
        mode="offline" if logger.offline else None,
        reinit="create_new",
        settings=settings,
    )


def _destination(plan: Plan) -> dict[str, str | None]:
    logger = plan.config.logger
    return {"entity": logger.entity, "project": logger.project, "group": group_of(logger, plan.folder.parent)}


def is_unsent(plan: Plan) -> bool:
    if not plan.wandb:
        return False
    with suppress(FileNotFoundError, UserError, TypeError, KeyError):  # a damaged receipt is as good as none
        return read_json(plan.folder / UPLOAD_RECORD)["to"] != _destination(plan)
    return True


class Tracker:
    """Does nothing under `logger=csv`, or once W&B has failed."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.step = plan, 0
        self.run: Any = None

    def __enter__(self) -> "Tracker":
        plan = self.plan
        if is_unsent(plan):
            with self._guarded():
                config = {**plan.config.settings(), "identity": identity_of(plan).model_dump()}
                self.run = open_run(plan.config.logger, plan.folder.parent, plan.folder.name, "run", config)
                self.run.define_metric("train/*", step_metric="step")
                self.run.define_metric("rounds/*", step_metric="round")
        return self

    def __exit__(self, *_: object) -> None:
        self._give_up()

    def curve(self, points: Iterable[Point]) -> None:
        with self._guarded():
            for point in points if self.run else ():
                self.step += 1
                self.run.log({"step": self.step, **{f"train/{name}": value for name, value in point.items()}})

    def finish(self, result: Result) -> None:
        """Send the scores and pictures. They come from the run's files, so a finished run can be sent at any time."""
        if not self.run:
            return
        with self._guarded():
            task, folder = self.plan.task, self.plan.folder
            for sheet in filter(Path.is_file, (folder / "generated.jpg", folder / WORST)):
                self.run.log({sheet.stem: import_wandb().Image(str(sheet))})
            for entry in result["rounds"]:
                labels = read_json(folder / "labels" / f"round_{entry['round']}.json")
                ids = {written["file_name"]: written["id"] for written in labels["images"]}
                images = [replace(image, id=ids[image.name]) for image in task.labelled_in_rounds if image.name in ids]
                pictures = _overlays(images, labels["annotations"], labels["categories"])
                names = ("pseudo_boxes", "ignored_regions", "precision", "recall")
                counts = {f"rounds/{name}": entry[name] for name in names if entry.get(name) is not None}
                self.run.log({"round": entry["round"], **counts, "labels": pictures})
            found = [box for box in read_json(folder / "predictions.json") if box["score"] >= result["min_score"]]
            categories = [{"id": id_, "name": task.classes[label]} for label, id_ in task.scored.category_ids.items()]
            self.run.log({"predictions": _overlays(task.scored.images, found, categories)})
            self.run.summary.update(_summary(result) | _of_the_analysis(read_analysis(folder)))

            run, self.run = self.run, None
            run.finish()
            if not run.disabled:
                write_json(folder / UPLOAD_RECORD, {"to": _destination(self.plan), "id": run.id})
                say(f"W&B: {location(run)}", "dim")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            say(f"W&B failed: {cause(error)} The result is kept here, and the same command sends it later.", "yellow")
            self._give_up()

    def _give_up(self) -> None:
        run, self.run = self.run, None
        with suppress(Exception):
            if run:
                run.finish(exit_code=1)


def location(run: Any) -> str:
    return f"saved in {Path(run.dir).parent}, for `wandb sync`" if run.offline else str(run.url)


def _summary(result: Result) -> dict[str, Any]:
    summary = {name: result[name] for name in ("total_steps", "trainable_weights", "seconds", "peak_memory_mb")}
    if made := result["generated"]:
        summary.update({"generated/kept": made["kept"], "generated/rejected": sum(made["rejected"].values())})
    if metrics := result["metrics"]:
        for score in (score for score in ("AP50", "AP", "VOC07") if score in metrics):
            summary[score] = metrics[score]
            summary.update({f"class {score}/{name}": values[score] for name, values in metrics["per_class"].items()})
            summary.update({f"before {score}/{name}": values[score] for name, values in result["baselines"].items()})
        summary.update({name: metrics[name] for name in AT_THRESHOLD if name in metrics})
    return summary


def _of_the_analysis(analysis: dict[str, Any] | None) -> dict[str, Any]:
    if not analysis:
        return {}
    entries = {"errors": analysis["errors"], "size": analysis["by_size"]}
    flat = {
        f"{part} {key}/{name}": value
        for part, own in entries.items()
        for name, one in own.items()
        for key, value in one.items()
    }
    return flat | {"count_error": analysis["count"]["mean_absolute_error"]}


def _overlays(images: Sequence[Image], boxes: list[dict[str, Any]], categories: list[dict[str, Any]]) -> list[Any]:
    """Some of the images, with COCO boxes that the viewer can filter by source, class and score."""
    numbers = {category["id"]: number for number, category in enumerate(categories)}
    names = {number: category["name"] for number, category in enumerate(categories)}
    by_image = defaultdict(list)
    for box in boxes:
        by_image[box["image_id"]].append(box)
    pictures, count = [], min(IMAGES, len(images))
    for image in (images[index * len(images) // count] for index in range(count)):
        layers, side = defaultdict(list), max(image.width, image.height)
        for box in by_image[image.id]:
            (x, y, width, height), number = box["bbox"], numbers[box["category_id"]]
            position = {"minX": x / side, "maxX": (x + width) / side, "minY": y / side, "maxY": (y + height) / side}
            scores = {"scores": {"score": box["score"]}} if "score" in box else {}
            layers[box.get("source", "predicted")].append({"position": position, "class_id": number, **scores})
        picture = ImageOps.pad(load_image(image), (SIDE, SIDE), centering=(0, 0))  # W&B wants one size for all
        overlay = {source: {"box_data": drawn, "class_labels": names} for source, drawn in layers.items()}
        pictures.append(import_wandb().Image(picture, caption=image.name, boxes=overlay, file_type="jpg"))
    return pictures
