_target_: harness.domains.image.attacks.single_pixel.SinglePixel
