"""The label gap: what all the boxes of the support images score above one box each, and who recovers how much of it."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from gipl.report.cells import group_by, metric, summarise
from gipl.report.entries import Entry
from gipl.report.methods import Methods, alike, without
from gipl.report.tables import Table, Value

ONE_BOX, ALL_BOXES = "one box", "all boxes"
OF_ARMS = ("shot", "train.equal_steps")
MIN_GAP = 1.0  # points, below which a share is only noise
NOTE = (
    "The gap is between the plain fine-tunes on all boxes and on one box per image. A share counts the seeds that "
    f"all three arms have, and needs a gap of {MIN_GAP:g} point. A last row has the mean of the cells that have "
    "every arm, and their summed gain over their summed gap."
)

Arms = dict[str, list[Entry]]


def label_gap_tables(methods: Methods, score: str) -> Iterator[Table]:
    context = without(methods.context, OF_ARMS)
    drawn = [entry for entry in methods.entries if entry.settings["shot"] != "file"]
    cells = {
        values: arms
        for values, row in group_by(drawn, context).items()
        if {ONE_BOX, ALL_BOXES} <= (arms := _arms(methods, alike(drawn, row[0], context))).keys()
    }
    examples = {name: arm[0] for arms in cells.values() for name, arm in arms.items()}
    names = sorted(examples, key=lambda name: examples[name].settings["shot"] == "image")
    rivals = [name for name in names if examples[name].settings["shot"] == "instance" and _is_rival(examples[name])]
    if not rivals:
        return

    scores: list[list[Value]] = [
        [*values, *(summarise(arms[name], metric(score)) if name in arms else None for name in names)]
        for values, arms in cells.items()
    ]
    shares: list[list[Value]] = [
        [*values, _gap(arms, score), *(_share([arms], name, score) for name in rivals)]
        for values, arms in cells.items()
    ]
    whole = [arms for arms in cells.values() if all(_seeds(arms.get(name, ()), score) for name in names)]
    if len(whole) > 1:
        label = [f"{len(whole)} cells", *[""] * (len(context) - 1)]
        means = [fmean(fmean(_seeds(arms[name], score).values()) for arms in whole) for name in names]
        scores.append([*label, *means])
        gap = means[names.index(ALL_BOXES)] - means[names.index(ONE_BOX)]
        shares.append([*label, gap, *(_share(whole, name, score) for name in rivals)])
    yield Table("label_gap", f"{score} from one box per image to all boxes", [*context, *names], scores)
    header = [*context, "gap", *(f"{name} (%)" for name in rivals)]
    yield Table("recovered", f"Share of the {score} label gap recovered", header, shares, NOTE)


def _is_rival(entry: Entry) -> bool:
    return entry.settings["branch"] not in ("zero_shot", "finetune") or bool(
        {"lora.rank", "refine"} & entry.settings.keys()
    )


def _arms(methods: Methods, row: Sequence[Entry]) -> Arms:
    arms: Arms = {}
    for cell in group_by(row, ["shot", *methods.keys, "train.equal_steps"]).values():
        settings = cell[0].settings
        name, boxes = methods.name(cell[0]), ALL_BOXES if settings["shot"] == "image" else ONE_BOX
        if settings["branch"] == "finetune" and not _is_rival(cell[0]):
            name = boxes
        elif settings["shot"] == "image" and settings["branch"] != "zero_shot":
            name = f"{boxes}, {name}"
        if settings.get("train.equal_steps") == "true" and settings["branch"] != "zero_shot":
            name += ", equal steps"
        arms.setdefault(name, []).extend(cell)
    return arms


def _seeds(arm: Sequence[Entry], score: str) -> dict[int, float]:
    values = {entry.seed: metric(score)(entry.measured) for entry in arm if entry.measured}
    return {seed: value for seed, value in values.items() if value is not None}


def _above_one_box(arms: Arms, names: Sequence[str], score: str) -> list[float] | None:
    """The mean lead of each of these arms, over the seeds that they all have."""
    base, *others = (_seeds(arms.get(name, ()), score) for name in (ONE_BOX, *names))
    seeds = set(base).intersection(*others)
    return [fmean(other[seed] - base[seed] for seed in seeds) for other in others] if seeds else None


def _gap(arms: Arms, score: str) -> float | None:
    leads = _above_one_box(arms, [ALL_BOXES], score)
    return leads[0] if leads else None


def _share(cells: Sequence[Arms], name: str, score: str) -> float | None:
    leads = [pair for arms in cells if (pair := _above_one_box(arms, [name, ALL_BOXES], score))]
    gain, gap = sum(gain for gain, _ in leads), sum(gap for _, gap in leads)
    return 100 * gain / gap if gap >= MIN_GAP else None
