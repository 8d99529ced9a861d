"""Where `conf/` and `multirun/` are: beside the package in a checkout, and inside it in a wheel."""

from pathlib import Path

from omegaconf import OmegaConf

PACKAGE = Path(__file__).resolve().parents[1]
HOME = PACKAGE if (PACKAGE / "conf").is_dir() else PACKAGE.parent
OmegaConf.register_new_resolver("gipl_home", HOME.as_posix, replace=True)
