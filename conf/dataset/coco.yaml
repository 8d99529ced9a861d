name: coco
format: coco
root: null
prompts: {}
prompts_file: null
