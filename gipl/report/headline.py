"""What a study shows at first sight: each method's score against the shots, and which method is best."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from gipl.report.cells import Summary, group_by, metric, summarise
from gipl.report.methods import Methods, spelled, without
from gipl.report.noise import LEGEND, leads_clearly, ranked
from gipl.report.plots import MAX_LINES, Chart, Line, Panel
from gipl.report.tables import Table

MAX_FINDINGS = 4


@dataclass(frozen=True)
class Contest:
    """The methods that share a context, such as a dataset."""

    values: tuple[str, ...]  # of the context's keys
    title: str
    names: list[str]
    columns: dict[str, list[Summary | None]]  # for each shot count, a score for each method


class Headline:
    def __init__(self, methods: Methods, score: str) -> None:
        self.score, self.context, self.contests = score, without(methods.context, ["shots"]), []
        self.shots = [count for (count,) in group_by(methods.entries, ["shots"])]
        for values, entries in group_by(methods.entries, self.context).items():
            rows = list(group_by(entries, methods.keys).values())
            by_shots = [group_by(row, ["shots"]) for row in rows]
            columns = {
                count: ranked([summarise(row[count,], metric(score)) if (count,) in row else None for row in by_shots])
                for count in self.shots
            }
            title = ", ".join(spelled(entries[0].settings, self.context))
            self.contests.append(Contest(values, title, [methods.name(row[0]) for row in rows], columns))

    def table(self) -> Iterator[Table]:
        if len({name for contest in self.contests for name in contest.names}) > 1 or len(self.shots) > 1:
            header = [*self.context, "method", *("all boxes" if n == "all" else f"{n}-shot" for n in self.shots)]
            rows = [
                [*contest.values, *row]
                for contest in self.contests
                for row in zip(contest.names, *contest.columns.values(), strict=True)
            ]
            yield Table("methods", f"{self.score} by method and shots", header, rows, LEGEND, len(self.context))

    def charts(self) -> Iterator[Chart]:
        """The shot counts stand at even steps, so that "all" has a place too."""
        for contest in self.contests:
            shots = [count for count, column in contest.columns.items() if any(column)]
            lines = [
                Line(name, [(x, cell, "") for x, count in enumerate(shots) if (cell := contest.columns[count][at])])
                for at, name in enumerate(contest.names)
            ]
            lines = [line for line in lines if any(cell.mean is not None for _, cell, _ in line.points)]
            best = sorted(lines, key=lambda line: -max(cell.mean or 0 for _, cell, _ in line.points))[:MAX_LINES]
            title = contest.title + (f": the best {MAX_LINES} of {len(lines)} methods" if lines[MAX_LINES:] else "")
            if len(shots) > 1 and lines:
                panel = Panel(self.score, [line for line in lines if line in best], [])
                yield Chart("shots", title, "shots per class", [panel], steps=shots)

    def findings(self) -> list[str]:
        """A sentence on each column that has a best method or, if those are many, one on how often each is best."""
        sentences, wins, clear = [], Counter[str](), Counter[str]()
        for contest in self.contests:
            for count, column in contest.columns.items():
                pairs = zip(contest.names, column, strict=True)
                scored = [(cell.mean, name, cell) for name, cell in pairs if cell and cell.mean is not None]
                if len(scored) < 2:
                    continue
                (mean, name, best), (next_mean, rival, second), *_ = sorted(scored, key=lambda one: -one[0])
                wins[name] += 1
                clear[name] += bool(best.mark)
                verdict = {
                    True: "which is clear of the seeds' noise",
                    False: "which is within the seeds' noise",
                    None: "and it takes more seeds to tell that from noise",
                }[leads_clearly(best, second)]
                given = "with all boxes" if count == "all" else f"at {count} shot{'s' * (count != '1')}"
                sentences.append(
                    f"On {contest.title} {given}, the best {self.score} is {mean:.1f}, by “{name}”. "
                    f"It leads “{rival}” by {mean - next_mean:.1f}, {verdict}."
                )
        if len(sentences) <= MAX_FINDINGS:
            return sentences
        return [
            f"“{name}” has the best {self.score} in {count} of {len(sentences)} comparisons, and is clear of the "
            f"seeds' noise in {clear[name] or 'none'} of them."
            for name, count in wins.most_common(MAX_FINDINGS - 1)
        ]
