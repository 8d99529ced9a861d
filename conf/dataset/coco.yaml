name: coco
format: coco
