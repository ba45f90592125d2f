import gzip
import io
from pathlib import Path

import openpyxl
import pandas
import pytest

from harness.core.errors import HarnessError
from harness.domains.settings import DataSettings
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


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


CELLS = [list(FRAME), *FRAME.astype(object).where(FRAME.notna(), None).to_numpy().tolist()]
FILES = {
    "packed.csv.gz": gzip.compress(FRAME.to_csv(index=False).encode(), mtime=0),
    "titled.xlsx": workbook([["Loans", 2026], [], *CELLS]),
    "padded title.csv": "Loans,,,,\n,,,,\n" + FRAME.to_csv(index=False),
    "trailing.csv": FRAME.to_csv(index=False).replace("\n", ",\n").replace(",\n", "\n", 1),
    "plain.csv": FRAME.to_csv(index=False),
    "indexed.csv": FRAME.to_csv(),
    "german.csv": "\ufeffLoans, 2026\r\n\r\n" + FRAME.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n"),
    "grouped.csv": FRAME.to_csv(index=False).replace("1200.5", '"1,200.50"').replace(",,no", ",N/A,no"),
    "full width.csv": FRAME.to_csv(index=False).replace("41", "\uff14\uff11").replace("0.25", "\uff10\uff0e25"),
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
    return TABLES.data.open(DataSettings(name="table", domain="table", path=name, **settings), None)


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_the_same_rows(name):
    table = opened(name, FILES[name])
    rows = [table.schema.as_row(row) for row in table.test.samples.tolist()]
    features = FRAME.drop(columns="approved").astype(object)
    assert rows == features.where(features.notna(), None).to_dict("records")
    assert (
        table.test.hash == TABLES.data.from_python(FRAME, None, DataSettings(name="memory", domain="table")).test.hash
    )


@pytest.mark.parametrize(
    "headings", [["0", "1", "2"], ["region", "2019", "size"], [f"the_reading_of_sensor_{n}" * 4 for n in range(1999)]]
)
@pytest.mark.parametrize("title", ["", "Sales, 2026\n\n"])
def test_the_first_line_that_spans_the_table_is_its_header(headings, title):
    cells = [["north", 1, "big"], ["south", None, "big"], ["west", 2, "small"]]
    frame = pandas.DataFrame([(row * 700)[: len(headings)] for row in cells], columns=headings)
    table = opened("a.csv", title + frame.assign(label=["no", "yes", "no"]).to_csv(index=False))
    assert table.schema.names == headings and len(table.test) == 3


@pytest.mark.parametrize("head", ["# a,b,label", "# Exported, by us, today\na,b,label"])
def test_a_comment_is_the_header_only_above_the_rows(head):
    table = opened("a.csv", head + "\n1,2,0\n3,4,1\n")
    assert table.rows.tolist() == [[1, 2], [3, 4]] and table.schema.names[1] == "b"


def test_a_workbooks_postcodes_keep_the_zeros_that_it_shows():
    book = openpyxl.load_workbook(io.BytesIO(workbook([["zip", "label"], [1067, 0], [10115, 1]])))
    book.worksheets[1]["A2"].number_format = "00000"
    book.save("a.xlsx")
    assert opened("a.xlsx").schema.features[0].categories == ("01067", "10115")


def test_whole_numbers_past_float64_keep_their_last_digit():
    numbers = [2**60 + 1, 2**60 + 2, 5]
    table = opened("a.csv", pandas.DataFrame({"id": numbers, "label": [0, 1, 0]}).to_csv(index=False))
    assert table.schema.features[0].form.column(table.rows[:, 0]).tolist() == numbers


def test_ignored_numbers_are_sliced_at_their_quartiles_and_no_id_names_a_slice():
    frame = pandas.DataFrame({"a": 1, "age": [20 + row % 20 for row in range(100)], "label": [0, 1] * 50})
    text = frame.assign(ssn=range(780_500_000, 780_500_100)).to_csv(index=False)
    slices = opened("a.csv", text, "features: {a: {type: real}}\nignore: [age, ssn]").test.slices
    assert set(slices["ssn"]) == {f"quartile {part}" for part in (1, 2, 3, 4)}
    assert set(slices["age"]) == {"20 to 24", "25 to 29", "30 to 34", "35 to 39"}


def test_a_table_past_the_limits_is_refused_before_its_cells_are_read(monkeypatch):
    monkeypatch.delattr("harness.domains.tabular.sheet.split_strictly")
    with pytest.raises(HarnessError, match="over 1,000,000 rows"):
        opened("a.csv", "a,label\n" + "1,0\n" * 1_000_001)
    with pytest.raises(HarnessError, match="2,001 columns, and the limit is 2,000"):
        opened("a.csv", ",".join(map(str, range(2001))))
    # The parser never gets to the broken last line.
    with pytest.raises(HarnessError, match="over 2,000 keys"):
        opened("a.csv", schema="features:\n" + "".join(f"  f{n}: 1\n" for n in range(20_000)) + "[")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", workbook(CELLS, CELLS), "the sheets Sheet1 and Sheet2"),
        ("a.xlsx", workbook([]), "it is empty"),
        ("a.xlsx", b"age,label", "damaged"),
        ("a.csv.gz", FILES["packed.csv.gz"][:-20], "damaged"),
    ],
    ids=["sheets", "empty", "no workbook", "cut short"],
)
def test_a_bad_workbook_or_packed_file_gets_its_cause(name, content, message):
    with pytest.raises(HarnessError, match=message):
        opened(name, content)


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
        ("survived,port\n0,west\n1,\n1,east\n", None, "Set dataset.labels"),
        ("won,age\n0,20\n1,30\n", "features: {age: {type: real}}", "Set dataset.labels"),
        ("5.1,3.5,0\n4.9,3.1,0\n6.3,3.3,1\n", None, "first line looks like a row"),
        ("5.1,3.5,setosa\n4.9,3.1,setosa\n6.3,3.3,virginica\n", None, "first line looks like a row"),
        (None, FEATURES.replace("real", "real, max: lots"), "bound lots is no finite number"),
        (None, FEATURES.replace("category", "time", 1), "line 3 has 'no' in country. Write a time"),
        ("a,label\n", None, "no rows"),
        (b"PAR1 and no more", None, "damaged"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_bad_input_gets_its_cause_and_a_fix(content, schema, message):
    with pytest.raises(HarnessError, match=message):
        opened("a.csv", content or FILES["plain.csv"], schema)
