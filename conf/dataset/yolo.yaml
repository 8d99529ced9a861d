name: yolo
format: yolo
