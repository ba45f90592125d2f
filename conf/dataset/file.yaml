# Your own images.
name: file
# An `.npz`, `.npy` or IDX file, a folder of images, or a CSV file of paths and labels.
path: null
# The name of the array or column that holds the images. Default: one with a usual name.
images: null
# The name of the array or column that holds the labels. For `.npy`, IDX and a folder without class folders, this is the
# labels' file. A multi-label model also takes a list of columns. Default: one with a usual name.
labels: null
# The labels' names in the order of the model's outputs, a file that lists them, or `sorted`. Default: the model's own
# names.
classes: []
# The order of an array's axes: `nchw` or `nhwc`. Default: found from the shape.
layout: null
# The arrays hold the blue channel first.
bgr: false
# The size to which image files are resized and cropped: one side or `[height,width]` in pixels. Default: that of most
# images, or else a square of up to 224.
size: null
# Resize the shorter side to this many pixels before the centre is cropped to `dataset.size`, as torchvision does.
# ImageNet's protocol uses 256.
resize: null
# How image files are resized: `bilinear` or `bicubic`. Default: `bilinear`.
interpolation: null
# How many channels the images have. 4 keeps a fourth channel, 3 drops it as alpha, and 1 reads image files as grey.
# Default: for image files, 3 if any has colour.
channels: null
# The encoding of CSV files and of a file of classes, such as `shift_jis`. Default: UTF-8, UTF-16 or Windows-1252.
encoding: null
samples: 1000
budgets: {single_pixel: 1}
training: {epochs: 10, batch_size: 64, lr: 0.002, weight_decay: 0.0, shift: 0, flip: false}
hardening: {pgd_eps: 8/255, noise: 0.12}
grid: [0.25, 0.5, 1, 2]
customary_budgets: {linf: null, l2: null, l1: null, l0: null, patch: null, spatial: null, colour: null}
