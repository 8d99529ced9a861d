"""pycocotools, used the way that a reviewer would use it on the files themselves."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def pycocotools_scores(truth_file, results_file, cap):
    truth = COCO(str(truth_file))
    truth.dataset.setdefault("info", {})
    evaluation = COCOeval(truth, truth.loadRes(str(results_file)), "bbox")
    evaluation.params.maxDets = [1, 10, cap]
    evaluation.evaluate()
    evaluation.accumulate()
    precision = evaluation.eval["precision"][..., 0, -1]
    return {"AP50": 100 * np.mean(precision[0][precision[0] > -1]), "AP": 100 * np.mean(precision[precision > -1])}
