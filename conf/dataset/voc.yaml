name: voc
format: voc
