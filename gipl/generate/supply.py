"""Filling a run's orders. What costs money is bought before the queue, and the rest is made by the run."""

import math
from collections import Counter
from collections.abc import Sequence

from hydra.utils import get_class

from gipl.config.schema import Config
from gipl.data.records import Images
from gipl.errors import UserError
from gipl.files import file_digest, remove_drafts, whole
from gipl.generate.base import Declined, Generator
from gipl.runs.folder import prepare_tiles
from gipl.runs.locks import claim
from gipl.runs.orders import Order, sources_of
from gipl.runs.plan import Plan
from gipl.terminal import counted, say, track


def _generator(config: Config) -> Generator:
    return get_class(config.generator.target)(config)


def _open_orders(plans: Sequence[Plan]) -> dict[Order, Plan]:
    """Each image once, with a run that wants it."""
    wanted = {order.path: (order, plan) for plan in plans if plan.needs_images for order in plan.supply.orders}
    return {order: plan for order, plan in wanted.values() if order.is_open}


def state_the_bill(plans: Sequence[Plan]) -> None:
    """Say what the whole command would upload and buy, and refuse if that is over its cap."""
    paying = [plan for plan in plans if plan.config.generator.costs_money]
    if not (to_buy := [order for order in _open_orders(paying) if not order.record.link]):
        return
    uploads = counted(len({order.source.path for order in to_buy}), "support image")
    hosts = " and ".join(dict.fromkeys(plan.config.generator.host for plan in paying))
    bill = f"This command uploads {uploads} to {hosts}, and buys {counted(len(to_buy), 'image')}."
    if len(to_buy) > (cap := min(plan.config.generator.max_images for plan in paying)):
        raise UserError(f"{bill} That is over generator.max_images={cap}. Raise it, or lower generator.per_image.")
    say(bill, "bold")


def before_the_queue(plans: Sequence[Plan]) -> None:
    """Compute nodes often have no network, and only one process can hold a whole sweep to its cap."""
    orders = _open_orders(plans)
    generators = {plan.config.generator: _generator(plan.config) for plan in orders.values()}
    for generator in generators.values():
        generator.prepare()
    charged, bought = 0, [(order, plan) for order, plan in orders.items() if plan.config.generator.costs_money]
    for order, plan in track(bought, "Buying images") if bought else ():
        if not order.source.path.is_file():
            prepare_tiles(plan)
        generator = generators[plan.config.generator]
        generator.charged = charged
        _fill(order, generator, ())
        charged = generator.charged


def generated_images(plan: Plan) -> Images:
    if orders := list(_open_orders([plan])):
        if plan.config.generator.costs_money:
            raise UserError(
                f"Images that were bought for this run have gone from {orders[0].path.parent}. Run it again."
            )
        generator, support = _generator(plan.config), sources_of(plan.task)
        for order in track(orders, "Generating images"):
            _fill(order, generator, support)
    images = plan.supply.images() if plan.needs_images else ()
    plan.task.fingerprints.check(images)
    if plan.needs_images and plan.supply.orders and not images:
        reasons = "; ".join(f"{count}: {why}" for why, count in Counter(plan.supply.gaps()).items())
        raise UserError(
            f"There is no generated image ({reasons}), so this would be a plain fine-tune. To have one made again, "
            f"delete its .json file in {plan.supply.orders[0].path.parent}."
        )
    return images


def _fill(order: Order, generator: Generator, support: Images) -> None:
    with claim(order.path, math.inf):
        if not order.is_open:  # another process was first
            return
        if order.record.link and order.path.is_file():  # one was killed between the two files
            order.note(link=None, digest=file_digest(order.path))
            return
        try:
            picture, boxes = generator.make(order, support)
        except Declined as reason:
            order.note(link=None, problem=str(reason))
            return
        with whole(order.path) as draft:
            picture.save(draft, quality=95)
        order.note(link=None, digest=file_digest(order.path), boxes=boxes)
        remove_drafts(order.path, order.path.with_suffix(".json"))
