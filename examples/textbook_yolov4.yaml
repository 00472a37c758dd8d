size: 416
classes: 80
nms: greedynms
heads:
  - {stride: 8, scale_xy: 1.2, anchors: [[12, 16], [19, 36], [40, 28]]}
  - {stride: 16, scale_xy: 1.1, anchors: [[36, 75], [76, 55], [72, 146]]}
  - {stride: 32, scale_xy: 1.05, anchors: [[142, 110], [192, 243], [459, 401]]}
