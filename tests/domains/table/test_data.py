from pathlib import Path

import pandas
import pytest

from harness.core.errors import HarnessError
from harness.core.source import DataSource
from harness.domains.table.domain import TABLES

FRAME = pandas.DataFrame(
    {
        "age": [30, 41, 18, 65],
        "income": [1200.5, None, 0.25, 98000.0],
        "country": ["NA", "no", None, "São Tomé"],
        "owner": [True, False, True, True],
        "approved": [1, 0, 0, 1],
    }
)
FEATURES = (
    "features:\n  age: {type: integer}\n  income: {type: real}\n"
    "  country: {type: category}\n  owner: {type: category}\n"
)
FILES = {
    "plain.csv": FRAME.to_csv(index=False),
    "indexed.csv": FRAME.to_csv(),
    "german.csv": "\ufeffLoans, 2026\r\n\r\n" + FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "grouped.csv": FRAME.to_csv(index=False).replace("1200.5", '"1,200.50"').replace(",,no", ",N/A,no"),
    "spaced.csv": FRAME.to_csv(index=False).replace(",", ", "),
    "windows.tsv": FRAME.to_csv(index=False, sep="\t").encode("cp1252"),
    "typed.parquet": FRAME.to_parquet(),
    "categorical.parquet": FRAME.astype({"country": pandas.CategoricalDtype(["no", "São Tomé", "NA"])}).to_parquet(),
}


def opened(name, content=None, schema=None, **settings):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    if schema is not None:
        Path("schema.yaml").write_text(schema, encoding="utf-8")
        settings["schema"] = "schema.yaml"
    return TABLES.open(DataSource(name="table", domain="table", path=name, **settings), None)


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_rows(name):
    table = opened(name, FILES[name])
    rows = [table.schema.as_row(row) for row in table.test.samples.tolist()]
    features = FRAME.drop(columns="approved").astype(object)
    assert rows == features.where(features.notna(), None).to_dict("records")
    assert table.test.hash == TABLES.from_python(FRAME, None, DataSource(name="memory", domain="table")).test.hash


def test_the_inferred_schema_reads_back_as_itself_and_any_edit_makes_other_data():
    inferred = opened("a.csv", FILES["plain.csv"])
    assert "No relation between features was checked" in inferred.notes[0]
    again = opened("a.csv", schema=inferred.draft)
    assert again.test.hash == inferred.test.hash and not again.notes
    edits = [
        ("max: 65", "max: 90"),
        ("min: 18", "min: 18, mutable: false"),
        ("constraints: []", "constraints: [age > 0]"),
    ]
    hashes = {opened("a.csv", schema=inferred.draft.replace(*edit)).test.hash for edit in edits}
    assert len(hashes - {inferred.test.hash}) == 3


def test_clean_rows_that_break_the_schema_are_counted_and_named():
    features = FEATURES.replace("{type: integer}", "{type: integer, min: 21}")
    features = features.replace("country: {type: category}", "country: {type: category, values: [no, NA, São Tomé]}")
    (note,) = opened("a.csv", FILES["plain.csv"], features + "constraints:\n  - income < 100 * age").notes
    assert note.startswith("2 of 4 rows break the schema: line 4 (age is 18), line 5 (income < 100 * age).")


def test_any_column_is_a_slice_and_so_are_the_rare_rows():
    frame = pandas.DataFrame({"size": range(100), "kind": ["odd"] * 5 + ["usual"] * 95, "label": [0, 1] * 50})
    slices = opened("a.csv", frame.to_csv(index=False)).test.slices
    assert list(dict.fromkeys(slices["size"])) == ["0 to 24", "25 to 49", "50 to 74", "75 to 99"]
    assert slices["rarity"] == ["rare"] * 5 + ["common"] * 95 and slices["kind"] == frame.kind.tolist()


@pytest.mark.parametrize(
    ("content", "schema", "message"),
    [
        (None, FEATURES.replace("  age: {type: integer}\n", ""), "has the column age, which .*schema.yaml lacks"),
        (None, FEATURES + "  ages: {type: real}", "feature ages, which the data lacks. Did you mean age"),
        (None, FEATURES + "  age: {type: real}", "it has age twice"),
        (None, FEATURES + "constraints: [debt < 1]", "constraint 'debt < 1'.*no feature debt"),
        (None, FEATURES + "constraint: [age < 1]", "Did you mean constraints"),
        (None, FEATURES.replace("real", "float"), "features.income.type is not valid"),
        (None, FEATURES.replace("real", "real, min: 2, max: 1"), "min is above its max"),
        (None, FEATURES.replace("country: {type: category", "country: {type: real"), "line 3 has 'no' in country"),
        (None, "features: [", "line 1 is not valid YAML"),
        (None, "", "missing or incomplete"),
        ('a;label\n"1,234";0\n"5,678";1\n', None, "1,234 in a has two readings.*dataset.decimal"),
        ("a;b;label\n1,5;2.5;0\n", None, "both 2.5 in b and 1,5 in a"),
        ("a,label\n" + "".join(f"{row},0\n" for row in range(20)) + "1O,1\n", None, "line 22 has '1O' in a"),
        ("a,label\ninf,0\n", None, "no finite number"),
        ("a,b\n" + "".join(f"1,{row}\n" for row in range(30)), None, "Set dataset.labels"),
        ("a,label\n", None, "no rows"),
        (b"PAR1 and no more", None, "damaged"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_input_gets_its_cause_and_a_fix(content, schema, message):
    with pytest.raises(HarnessError, match=message):
        opened("a.csv", content or FILES["plain.csv"], schema)
