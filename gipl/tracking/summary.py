"""What the terminal says before a run starts and after it ends."""

import shutil
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gipl.config.plugins import is_ours
from gipl.config.schema import Config
from gipl.data.completeness import MIN_IMAGES
from gipl.data.label_files import WRITERS
from gipl.data.prediction_folder import IMAGES, ORIGINALS, RECORD
from gipl.experiment import UNREFINED
from gipl.planning.identity import identity_of
from gipl.planning.plan import Plan
from gipl.store.result import PAGE, Result, read_result
from gipl.store.status import is_finished
from gipl.terminal import command, counted, say, show_table

BRANCHES = {
    "zero_shot": "zero-shot",
    "finetune": "plain fine-tune",
    "pseudo": "pseudo-labels",
    "generative": "generated images",
    "both": "pseudo-labels after generated images",
}
BASELINES = {**BRANCHES, "start": "start of LoRA", UNREFINED: "without the second stage"}


def method_name(config: Config, generator: str = "", labeller: str = "") -> str:
    """In plain words. A report, which compares several, also gives the names of the generator and the labeller."""
    words = [BRANCHES[config.branch.name]]
    if config.generates and (generator or not config.generator.share):
        words[0] += f" ({generator if config.generator.share else 'none: the control'})"
    if config.has_rounds and config.threshold.is_algorithm_1:
        words[0] += f" from a score of {config.threshold.score}"
    elif labeller:
        words[0] += f" by {labeller}"
    if config.has_lora:
        lora, is_plain = f"LoRA rank {config.lora.rank}", config.branch.name == "finetune"
        if config.lora_comes_last:
            words = ["fine-tune" if is_plain else words[0], f"then {lora}"]
        else:
            words = [f"direct {lora}"] if is_plain else [*words, f"with direct {lora}"]
    return ", ".join(words + ["with second stage"] * config.refines)


def show_plan(plan: Plan) -> None:
    task, support = plan.task, plan.task.support.images
    say(f"\n{plan.folder.name}", "bold")
    boxes = counted(sum(len(image.objects) for image in support), "box")
    learns = f"learns from {boxes} in {counted(len(support), 'image')} and " if support else ""
    say(
        f"{plan.config.detector.name} {learns}predicts {counted(len(task.classes), 'class')} "
        f"on {counted(len(task.scored.images), task.scored_name + ' image')}."
    )
    for note in plan.notes:
        say(note, "yellow")


def show_dry_run(runs: Sequence[Plan], waiting: Sequence[Plan], combinations: int) -> None:
    """`waiting` are those of the runs that are still to do."""
    unfinished = {plan.folder for plan in waiting}
    users = Counter(stage.folder_in(plan.store) for plan in waiting for stage in plan.stages)
    to_do = {}
    for plan in runs:
        show_plan(plan)
        if plan.folder not in unfinished:
            say("Finished already.")
            continue
        if judgement := plan.experiment.judgement:
            state = "done already" if judgement.is_done(plan.store) else "to do"
            say(f"  {judgement.name:<10} {judgement.key}  a warm-up, and judging which images are complete, {state}")
        for stage in plan.stages:
            folder, is_done = stage.folder_in(plan.store), stage.is_done(plan.store)
            rounds = f"{counted(stage.epochs, stage.epoch_name)} of " if stage.epoch_name else ""
            state = "done already" if is_done else "begun" if stage.checkpoint_in(plan.store).exists() else "to do"
            shared = f", shared by {users[folder]} runs" if users[folder] > 1 else ""
            say(f"  {stage.name:<10} {stage.key}  {rounds}{counted(stage.recipe.steps, 'step')}, {state}{shared}")
            if not is_done:
                to_do[folder] = stage.steps
        if refinement := plan.refinement:
            state = "done already" if refinement.is_done(plan.store) else "to do"
            say(f"  {refinement.name:<10} {refinement.key}  {' and '.join(plan.refine_weights)}, {state}")
        say(f"  predict into {plan.folder}")
    asked = f" for {combinations} combinations of settings" if combinations > len(runs) else ""
    say(
        f"\n{counted(len(runs), 'run')}{asked}: {len(runs) - len(waiting)} finished, {len(waiting)} to do, with "
        f"{counted(len(to_do), 'stage')} to train, of {counted(sum(to_do.values()), 'step')} in all.",
        "bold",
    )


def _scores(metrics: Mapping[str, Any] | None) -> list[str]:
    return ["-" if not metrics or metrics[name] is None else f"{metrics[name]:.1f}" for name in ("AP50", "AP")]


def show_scores(
    images: str, before: Sequence[list[str]], name: str, metrics: Mapping[str, Any], min_score: float
) -> None:
    rows = [*before, [name, *_scores(metrics)]]
    if len(metrics["per_class"]) > 1:
        rows += [[f"  {name}", *_scores(values)] for name, values in metrics["per_class"].items()]
    show_table(f"Scores on {images}, at up to {metrics['max_detections']} detections", ["", "AP50", "AP"], rows)
    if metrics.get("F1") is not None:
        rates = "precision is {precision:.0f}%, recall {recall:.0f}% and F1 {F1:.0f}".format_map(metrics)
        count = f"{metrics['count_ratio']:.2f} times the true count"
        say(f"At the default threshold of {min_score:g}, {rates}, with {count}.")
    if "VOC07" in metrics:
        say(f"DOTA's own score (VOC07): {metrics['VOC07']:.1f}")


def estimate_in_words(estimate: Mapping[str, Any]) -> str:
    """For a run's `cross_validation` that has folds."""

    def words(name: str, digits: int, unit: str = "") -> str:
        value, low, high = (f"{estimate[name][part]:.{digits}f}" for part in ("value", "low", "high"))
        return f"{value}{unit} ({low} to {high})"

    images, objects = counted(estimate["images"], "complete image"), counted(estimate["objects"], "object")
    return (
        f"Cross-validated on {images} with {objects}: "
        f"precision {words('precision', 0, '%')}, recall {words('recall', 0, '%')}, and an image's count is off by "
        f"{words('count_error', 1)} on average. The ranges are 90% intervals."
    )


def _how_to_get_an_estimate(count: int) -> str:
    if count < MIN_IMAGES:
        return (
            f"To learn how good it is, label every object in {counted(MIN_IMAGES - count, 'more image')} at least, and "
            "better in ten. Mark them as verified in your tool, or list them in a file for dataset.complete."
        )
    return "To learn how good it is, add dataset.holdout=0.2, which scores on a fifth of the complete images."


def show_result(plan: Plan, result: Result) -> None:
    if metrics := result["metrics"]:
        config = plan.config
        name = method_name(config)
        earlier = {model: role for role, model in reversed(identity_of(plan).before.items())}  # each model once
        rows = [
            [f"before: {BASELINES[role]}", *_scores(before)]
            for role, before in result["baselines"].items()
            if role in earlier.values()
        ]
        synthetic = "synthetic " if config.dataset.format == "demo" else ""
        images = counted(len(plan.task.scored.images), f"{synthetic}{plan.task.scored_name} image")
        show_scores(images, rows, f"after: {name}" if rows else name, metrics, result["min_score"])
    elif plan.task.train:
        estimate = result.get("cross_validation") or {}
        count = estimate.get("complete_images", sum(bool(i.complete and i.objects) for i in plan.task.support.images))
        say(estimate_in_words(estimate) if estimate.get("folds") else _how_to_get_an_estimate(count), "bold")
    if made := result["generated"]:
        lost = "".join(f"; {count}: {why}" for why, count in {**made["rejected"], **made["not_made"]}.items())
        say(f"Generated images: {made['kept']} kept, with {counted(made['boxes'], 'box')}{lost}")
    if result["rounds"] and not all(image.complete for image in plan.task.labelled_in_rounds):
        say(f"Pseudo boxes by round: {', '.join(str(entry['pseudo_boxes']) for entry in result['rounds'])}")
        if result["rounds"][0].get("recall") is not None:
            for name in ("precision", "recall"):
                shares = ("-" if entry[name] is None else f"{entry[name]:.0f}%" for entry in result["rounds"])
                say(f"  {name} against the boxes left out: {', '.join(shares)}")
    if plan.final:
        say(f"Trainable weights: {result['trainable_weights']:,} of {result['total_weights']:,}")
    if peak := result.get("peak_gpu_memory_mb"):
        say(f"Peak GPU memory: {peak / 1024:.1f} GB")
    if (plan.folder / PAGE).is_file():
        say(f"Pictures{' and mistakes' if metrics else ''}: {plan.folder / PAGE}")
    say(f"Run folder: {plan.folder}")


def _gipl() -> list[str]:
    return ["gipl"] if shutil.which("gipl") else [sys.executable, "-m", "gipl"]


def show_next(plan: Plan, config_dirs: Sequence[Path]) -> None:
    images = plan.task.scored.images[0].path.parent
    gipl, target = _gipl(), plan.setup.model.target
    own = [] if is_ours(target) else ["--allow", target, *(f"--config-dir={folder}" for folder in config_dirs[-1:])]
    root = Path(plan.config.dataset.root or "").expanduser()
    if plan.config.dataset.format in WRITERS and (root / RECORD).is_file():
        say("\nNext, label the other images again with this model. Your corrections stay:")
        images = next((root / name for name in (ORIGINALS, IMAGES) if (root / name).is_dir()), root)
        out = [root, "--format", plan.config.dataset.format]
    else:
        say("\nNext, find objects in a folder of images:")
        out = ["predictions"]
    say("  " + command(*gipl, "predict", plan.folder, images, "--out", *out, *own), "bold")
    if plan.config.dataset.format == "demo":
        say("Or train on your own dataset, which may also be yolo, voc, labelme or cvat:")
        say("  " + command(*gipl, "train", "dataset=coco", "dataset.root=DIR"), "bold")


def show_sweep(runs: Sequence[tuple[Sequence[str], Plan]]) -> None:
    """One row per run, named by the overrides in which it differs from the others."""
    common = set.intersection(*(set(overrides) for overrides, _ in runs))
    rows = [
        [
            command(*(word for word in overrides if word not in common)),
            *(_scores(read_result(plan.folder)["metrics"]) if is_finished(plan.folder) else ["failed", ""]),
        ]
        for overrides, plan in runs
    ]
    show_table(counted(len(runs), "run"), ["", "AP50", "AP"], rows)
    say("For means over seeds, plots and pictures:")
    say("  " + command(*_gipl(), "report", runs[0][1].folder.parent), "bold")
