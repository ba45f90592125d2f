"""The built-in attacks that belong to no one domain, by kind. Paths stand for classes, so reading this imports none."""

# These work on samples of any sort.
GENERAL_ATTACKS = {
    "cascade": "harness.attacks.cascade.Cascade",
    "clean": "harness.attacks.unchanged.Clean",
    "ood": "harness.attacks.unchanged.OutOfDistribution",
}
# These need samples that are arrays of real numbers.
CONTINUOUS_ATTACKS = {
    "boundary": "harness.attacks.boundary.Boundary",
    "carlini_wagner": "harness.attacks.minimum_norm.CarliniWagner",
    "certify": "harness.attacks.certify.Certify",
    "ddn": "harness.attacks.minimum_norm.DDN",
    "deepfool": "harness.attacks.minimum_norm.DeepFool",
    "fgsm": "harness.attacks.fgsm.FGSM",
    "fmn": "harness.attacks.fmn.FMN",
    "foolbox": "harness.attacks.foolbox.Foolbox",
    "hop_skip_jump": "harness.attacks.hop_skip_jump.HopSkipJump",
    "pgd": "harness.attacks.pgd.PGD",
    "spsa": "harness.attacks.spsa.SPSA",
    "transfer": "harness.attacks.transfer.Transfer",
}
