"""The built-in attacks that belong to no one domain, by kind. Paths stand for classes, so reading this imports none."""

# These work on samples of any sort.
GENERAL_ATTACKS = {
    "cascade": "harness.attacks.cascade.Cascade",
    "clean": "harness.attacks.unchanged.Clean",
    "ood": "harness.attacks.unchanged.OutOfDistribution",
}
# These need samples that are arrays of real numbers.
CONTINUOUS_ATTACKS = {
    "boundary": "harness.attacks.black_box.boundary.Boundary",
    "carlini_wagner": "harness.attacks.wrappers.minimum_norm.CarliniWagner",
    "certify": "harness.attacks.proofs.certify.Certify",
    "ddn": "harness.attacks.wrappers.minimum_norm.DDN",
    "deepfool": "harness.attacks.wrappers.minimum_norm.DeepFool",
    "fgsm": "harness.attacks.gradient.fgsm.FGSM",
    "fmn": "harness.attacks.gradient.fmn.FMN",
    "foolbox": "harness.attacks.wrappers.foolbox.Foolbox",
    "hop_skip_jump": "harness.attacks.black_box.hop_skip_jump.HopSkipJump",
    "pgd": "harness.attacks.gradient.pgd.PGD",
    "spsa": "harness.attacks.black_box.spsa.SPSA",
    "transfer": "harness.attacks.gradient.transfer.Transfer",
}
