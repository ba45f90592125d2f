name: file
path: null  # an .npz, .npy or IDX file, a folder per class, or a CSV file of paths and labels
images: null  # the name of their array or column, if it is not found
labels: null  # the same; for .npy, IDX and a folder without classes, their file
classes: []  # names in the order of the model's outputs, a file that lists them, or sorted; default: the model's own
layout: null  # of arrays, where their shape leaves it open: nchw or nhwc
bgr: false  # whether arrays hold blue first
size: null  # of image files after resizing and cropping: one side, or [height,width]
resize: null  # their shorter side before the centre is cropped to that size, as torchvision does: 256 for ImageNet
interpolation: null  # of that resizing: bilinear (default) or bicubic
channels: null  # 4 keeps a fourth, 3 drops it as alpha; image files may also be 1, and by default are 3 if any has colour
encoding: null  # of lists of images and classes, if it is none of UTF-8, UTF-16 and Windows-1252
samples: 1000
budgets: {single_pixel: 1}
training: {epochs: 10, batch_size: 64, lr: 0.002, weight_decay: 0.0, shift: 0, flip: false}
hardening: {pgd_eps: 8/255, noise: 0.12}
grid: [0.25, 0.5, 1, 2]
customary_budgets: {linf: null, l2: null, l1: null, l0: null, patch: null, spatial: null, colour: null}
