_target_: harness.domains.image.attacks.camera.attacks.Spatial
