import json
import zipfile
from pathlib import Path

import joblib
import pandas
import pytest
import yaml
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from harness.domains.image.domain import IMAGES
from harness.domains.table.domain import TABLES
from tests.domains.table.support import SCHEMA, by_brute_force, could_exist, encoded, loans
from tests.support import aggregate, run


@pytest.mark.integration
def test_from_a_raw_file_to_a_ranking_an_export_and_a_card(blank):
    rows, labels = loans(40, gaps=True)
    rows.assign(approved=labels).to_csv("loans.csv", index=False, sep=";", decimal=",")
    models = {"tree": DecisionTreeClassifier(max_depth=2), "line": LogisticRegression()}
    for name, classifier in models.items():
        models[name] = encoded(classifier).fit(*loans(200, seed=1, gaps=True))
        joblib.dump(models[name], f"{name}.joblib")
    data = ("dataset=table", "dataset.path=loans.csv", "trust=true", "protocol.repeats=1")

    ran = run("evaluate", "name=tree", "model.path=tree.joblib", "attack=search:queries=50@0.1", *data).ok()
    unchecked = "No relation between features was checked"
    assert unchecked in " ".join(ran.out.split()) and "loans.schema.yaml" in ran.err
    assert yaml.safe_load(Path("loans.schema.yaml").read_text())["features"]["job"] == {"type": "category"}
    as_written = (
        "name=tree",
        "model.path=tree.joblib",
        "attack=search:queries=50@0.1",
        "dataset.schema=loans.schema.yaml",
    )
    assert unchecked not in " ".join(run("evaluate", *as_written, *data).ok().out.split())
    Path("loans.schema.yaml").write_text(yaml.safe_dump(SCHEMA))
    run("evaluate", "name=tree", "model.path=tree.joblib", "attack=search:queries=50@0.1", *data).ok()
    assert yaml.safe_load(Path("loans.schema.yaml").read_text()) == SCHEMA

    attacks = ("attack=exact,search", "attack.eps=0.2", "attack.queries=100", "dataset.schema=loans.schema.yaml")
    for name in models:
        run("evaluate", "-m", f"name={name}", f"model.path={name}.joblib", *attacks, *data).ok()
    compared = aggregate("slices=[job,debt,rarity]")
    expected = {name: by_brute_force(model.predict, rows, labels, "linf", 0.2) for name, model in models.items()}
    assert {row["model"]: (row["proved_safe"], row["broken"], row["unknown"]) for row in compared["proofs"]} == {
        name: (found.count("held"), found.count("broken"), 0) for name, found in expected.items()
    }
    assert {"NA", "rare"} <= {row["slice"] for row in compared["slices"]}

    table = compared["dataset"]
    run("evaluate", "name=line", "attack=exact", "attack.norm=l0", "protocol.repeats=1").ok()
    run("export", "name=line", "attacks=exact@0.2", f"dataset={table}", "out=line.jsonl").ok()
    examples = [json.loads(line) for line in Path("line.jsonl").read_text().splitlines()]
    changed = pandas.DataFrame([example["adversarial"] for example in examples])
    assert len(changed) == expected["line"].count("broken") and could_exist(changed).all()
    assert models["line"].predict(changed).tolist() == [example["prediction"] for example in examples]
    debts = sum(example["clean"]["debt"] != example["adversarial"]["debt"] for example in examples)
    assert (
        0
        < next(row["successes"] for row in compared["features"] if row["model"] == "line" and row["feature"] == "debt")
        <= debts
    )

    run("card", "name=tree").ok()
    card = Path("tree.card.md").read_text(encoding="utf-8")
    assert "With up to 20% of each field's range" in card and "of 40 rows right. That is proved." in card
    assert not [word for word in ("image", "Patch", "pixel", "pgd", "gradients") if word in card]
    assert TABLES.display.out_of_scope in card and IMAGES.display.out_of_scope not in card
    assert "cannot change: sex" in card and "meets debt &lt;= income" in card
    run("diff", "baseline=tree", "candidate=line", "attacks=exact@0.2", "out=diff.html").ok()
    assert "debt: <del>" in Path("diff.html").read_text(encoding="utf-8")


@pytest.mark.integration
@pytest.mark.parametrize("name", ["adult", "german_credit"])
def test_real_tables_go_from_the_raw_file_to_a_card(real_data, blank, name):
    path = real_data / "tables" / f"{name}.csv"
    if not path.exists():
        pytest.skip("HARNESS_DATA_DIR has no folder tables")
    frame = pandas.read_csv(path)
    names = (OneHotEncoder(handle_unknown="ignore", sparse_output=False), make_column_selector(dtype_exclude="number"))
    model = make_pipeline(
        make_column_transformer(names, remainder="passthrough"), HistGradientBoostingClassifier(max_iter=30)
    )
    joblib.dump(model.fit(frame.iloc[:, :-1], frame.iloc[:, -1]), "model.joblib")
    words = ("name=m", "model.path=model.joblib", "trust=true", "dataset=table", f"dataset.path={path}")
    run("evaluate", *words, "experiment=table_audit", "protocol.samples=20", "attack.queries=300").ok()
    run("card", "name=m").ok()
    proofs = aggregate()["proofs"]
    assert len(proofs) == 2 and all(row["broken"] and not row["unknown"] for row in proofs)
    assert "The share of the successes that changed each feature" in Path("m.card.md").read_text(encoding="utf-8")


def test_a_stored_model_keeps_its_codes_and_no_column_that_it_does_not_take(blank):
    rows = pandas.DataFrame({"month": ["01", "04", "08", "12"] * 5, "zip": ["01067", "10115"] * 10})
    labels = rows.month.astype(int) > 6
    encoder = make_column_transformer((OneHotEncoder(), ["zip"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()).fit(rows.astype({"month": int}), labels)
    joblib.dump(model, "model.joblib")
    mails = [f"person{row}@example.org" for row in range(20)]
    rows.assign(mail=mails, label=labels).to_csv("a.csv", index=False)
    words = ("name=m", "model.path=model.joblib", "trust=true", "dataset=table", "dataset.path=a.csv")
    run("evaluate", *words, "attack=exact", "attack.eps=0.3", "protocol.repeats=1").ok()
    run("export", "name=m", "out=m.jsonl").ok()
    examples = [json.loads(line) for line in Path("m.jsonl").read_text().splitlines()]
    assert len(examples) == 10
    for example in examples:
        row = example["sample_id"]
        assert (example["adversarial"]["mail"], example["adversarial"]["zip"]) == (mails[row], rows.zip[row])
    files = [path for path in Path("mlruns").rglob("*") if path.is_file()]
    contents = [path.read_bytes() for path in files]
    for archive in map(zipfile.ZipFile, filter(zipfile.is_zipfile, files)):
        contents += map(archive.read, archive.namelist())
    assert any(b'"zip": "01067"' in content for content in contents)
    assert not any(b"@example.org" in content for content in contents)
