"""`hydra/sweeper=optuna`: trials that follow the validation scores of the earlier ones.

The sampler is seeded, and a finished run is not done again. So the same command replays a search, and goes on with it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from optuna import create_study, distributions, logging
from optuna.samplers import TPESampler
from optuna.trial import TrialState

from gipl.config.compose import Sweep
from gipl.config.overrides import key_of
from gipl.config.schema import Config
from gipl.config.search import Interval, Search
from gipl.data.task import Tasks
from gipl.errors import UserError
from gipl.files import write_json
from gipl.planning.plan import Plan, bare_plan
from gipl.planning.unused_settings import refuse_unused
from gipl.store.result import read_result
from gipl.store.run_folder import reason_for
from gipl.store.status import is_finished, statuses
from gipl.sweep.launch import launch
from gipl.terminal import command, counted, say, show_table

BEST = "search.json"


def search(sweep: Sweep, spec: Search, typed_command: str) -> None:
    settings, tasks, configs = spec.settings, Tasks(), [config for _, config in sweep.runs]
    if sweep.slurm and not sweep.slurm.wait:
        raise UserError("A search needs each trial's score to choose the next. Remove hydra.launcher.wait=false.")
    plans = [_plan(config, tasks) for config in configs]
    _check_comparable(plans)
    refuse_unused(sweep.typed, configs, partial(bare_plan, tasks=tasks))
    if any(config.dry_run for config in configs):
        say(f"The search has {counted(settings.n_trials, 'trial')}. These runs show its choices and bounds.", "bold")
        launch(sweep, typed_command, tasks)
        return

    logging.set_verbosity(logging.ERROR)
    sampler = TPESampler(**settings.sampler.model_dump(), constant_liar=settings.n_jobs > 1)
    study = create_study(direction=settings.direction, sampler=sampler)
    space, rows = {key: _distribution(values) for key, values in spec.space.items()}, list[dict]()
    while len(rows) < settings.n_trials:
        trials = [study.ask(space) for _ in range(min(settings.n_jobs, settings.n_trials - len(rows)))]
        values = [{key: _rounded(value) for key, value in trial.params.items()} for trial in trials]
        runs = [spec.trial(own) for own in values]
        _check_comparable([*plans, *(new := [_plan(config, tasks) for _, config in runs])])
        plans += new
        for trial, own in zip(trials, values, strict=True):
            say(f"\nTrial {trial.number + 1} of {settings.n_trials}: {command(*_spelled(own))}", "bold")
        _try(replace(sweep, runs=list(runs), typed={}), new, typed_command, tasks)
        for trial, own, plan in zip(trials, values, new, strict=True):
            score = read_result(plan.folder)["metrics"].get(settings.metric) if is_finished(plan.folder) else None
            study.tell(trial, score, TrialState.FAIL if score is None else TrialState.COMPLETE)
            rows.append({"overrides": _spelled(own), "folder": plan.folder.name, "score": score})
    _conclude(spec, rows, plans[-1])


def _distribution(values: Interval | tuple[str, ...]) -> distributions.BaseDistribution:
    if not isinstance(values, Interval):
        return distributions.CategoricalDistribution(values)
    if values.step:
        return distributions.IntDistribution(int(values.low), int(values.high), values.log, values.step)
    return distributions.FloatDistribution(values.low, values.high, values.log)


def _rounded(value: object) -> object:
    return float(f"{value:.4g}") if isinstance(value, float) else value


def _spelled(values: Mapping[str, object]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items()]


def _plan(config: Config, tasks: Tasks) -> Plan:
    splits = tasks.dataset(config, None).splits
    if config.eval.split == "val" and not ("val" in splits and splits["val"].labelled):
        raise UserError(
            "A search needs labelled validation images, and this dataset has none. Add dataset.holdout=0.2, or "
            "eval.split=rest for the train images outside the support set."
        )
    plan = bare_plan(config, tasks)
    scored = plan.task.scored
    if not scored.labelled:
        raise UserError(f"The {plan.task.scored_name} images have no labels to score a search on. Use dataset.holdout.")
    if "test" in splits and {image.path for image in scored.images} & {image.path for image in splits["test"].images}:
        raise UserError("The validation images are also test images, which a search may not optimise. Separate them.")
    return plan


def _check_comparable(plans: Sequence[Plan]) -> None:
    if len({plan.task.scored_content for plan in plans}) > 1:
        raise UserError(
            "The trials would be scored on different images, so their scores cannot be compared. Give the dataset one "
            "value and, with eval.split=rest, the seed and the shots too."
        )
    paid = (plan.generated for plan in plans if plan.generated.generator and plan.generated.generator.costs_money)
    if len({images.asked for images in paid}) > 1:
        raise UserError("Each trial would buy images of its own, past generator.max_images. Search other settings.")


def _try(trials: Sweep, plans: Sequence[Plan], typed_command: str, tasks: Tasks) -> None:
    """A trial that fails stops no other. An error that comes before any run starts would come again, and is raised."""
    try:
        launch(trials, typed_command, tasks)
    except Exception as error:
        failed = [status.error for status in statuses(plan.folder for plan in plans).values() if status.error]
        if isinstance(error, OSError) or not failed:
            raise
        say(f"Failed: {reason_for(error)}", "red")


def _conclude(spec: Search, rows: list[dict], plan: Plan) -> None:
    metric, split, output = spec.settings.metric, plan.task.scored_name, plan.folder.parent
    cells = [
        [str(number), command(*row["overrides"]), "failed" if row["score"] is None else f"{row['score']:.1f}"]
        for number, row in enumerate(rows, start=1)
    ]
    show_table(f"{counted(len(rows), 'trial')}, scored on the {split} images", ["", "", metric], cells, left=True)
    if not (scored := [row for row in rows if row["score"] is not None]):
        raise UserError(f"No trial finished. For their errors, run: {command('gipl', 'status', output)}")
    best = max(scored, key=lambda row: row["score"])
    write_json(output / BEST, {"metric": metric, "split": split, "best": best, "trials": rows}, indent=2)
    kept = [word for word in spec.fixed if not key_of(word).startswith(("hydra", "eval.split", "multirun"))]
    say(f"The best is {output / best['folder']}. Its score is optimistic, since it was chosen for it.")
    say("To score its settings on the test images, reusing its stages, and to see all the trials:")
    say("  " + command("gipl", "train", *spec.flags, *kept, *best["overrides"]), "bold")
    say("  " + command("gipl", "report", output), "bold")
