"""The 15 common corruptions, generated or read from their published files.

Hendrycks and Dietterich (2019), Benchmarking Neural Network Robustness to Common Corruptions and Perturbations.
https://arxiv.org/abs/1903.12261
"""

# AlexNet's mean error on each kind of ImageNet-C, which its mCE is scaled by.
ALEXNET_ERRORS = {
    "gaussian_noise": 0.886,
    "shot_noise": 0.894,
    "impulse_noise": 0.923,
    "defocus_blur": 0.820,
    "glass_blur": 0.826,
    "motion_blur": 0.786,
    "zoom_blur": 0.798,
    "snow": 0.867,
    "frost": 0.827,
    "fog": 0.819,
    "brightness": 0.565,
    "contrast": 0.853,
    "elastic_transform": 0.646,
    "pixelate": 0.718,
    "jpeg_compression": 0.607,
}
ALEXNET_CLEAN_ERROR = 0.435
KINDS = tuple(ALEXNET_ERRORS)
# How an edition's name begins.
GENERATED = "generated"
CIFAR_LAYOUT = "cifar-c"
IMAGENET_C = "imagenet-c"
FOLDER_LAYOUT = "folders"
