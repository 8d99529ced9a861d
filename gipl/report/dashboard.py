"""`gipl report --wandb`: one W&B run with the study's tables and plots, in the group of the study's own runs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gipl.config.schema import LoggerConfig
from gipl.errors import UserError
from gipl.report.entries import Study
from gipl.report.plots import Chart
from gipl.report.tables import Table
from gipl.terminal import say
from gipl.tracking.wandb import cause, check_key, import_wandb, location, open_run


def send_summary(study: Study, tables: Sequence[Table], charts: Mapping[Path, Chart]) -> None:
    loggers = [request.config["logger"] for request in reversed(study.requests)]
    logger = LoggerConfig.model_validate(next((one for one in loggers if one["name"] == "wandb"), loggers[0]))
    check_key(logger)
    wandb = import_wandb()
    try:
        with open_run(logger, study.output, "summary", "report", {}) as run:
            panels = {f"plots/{png.stem}": wandb.Image(str(png), caption=chart.title) for png, chart in charts.items()}
            for table in tables:
                header, rows = table.flat()
                panels[f"tables/{table.name}"] = wandb.Table(header, rows, allow_mixed_types=True)
            run.log(panels)
    except Exception as error:
        raise UserError(f"W&B failed: {cause(error)} The report is written here. Try again later.") from error
    say(f"W&B: {location(run)}")
