_target_: harness.attacks.proofs.certify.Certify
