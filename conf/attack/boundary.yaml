_target_: harness.attacks.black_box.boundary.Boundary
