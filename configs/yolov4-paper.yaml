# This plan measures the YOLOv3 and YOLOv4 curves of the YOLOv4 paper's speed-against-AP chart.
# Put yolov3.weights and yolov4.weights in one folder, then:
#   yolo-deploy bench --plan yolov4-paper --weights FOLDER --data instances_val2017.json --report paper.html
models: [yolov3, yolov4]
sizes: [416, 512, 608]
precisions: [fp32, fp16]
batches: [1]
