name: labelme
format: labelme
