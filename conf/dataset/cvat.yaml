name: cvat
format: cvat
