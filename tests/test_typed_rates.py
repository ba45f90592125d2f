from pathlib import Path

import pytest

from tests.support import aggregate, by_name, run

RATES = {
    "Müller": {"fgsm": 0.445, "pixel": 0.04},
    "B": {"fgsm": 0.29, "pixel": 0.01},
    "C": {"fgsm": 0.99, "pixel": 0.005},
}
CLEAN = "model,fgsm,pixel\nMüller,0.445,0.04\nB,0.29,0.01\nC,0.99,0.005\n"
FORMS = {
    "clean": CLEAN,
    "excel": CLEAN.replace("\n", "\r\n"),
    "unicode text": CLEAN.replace(",", "\t"),
    "german": "sep=;\nTabelle 1, 2019;;\n;;\nModell;fgsm;pixel\nMüller;44,5 %;4 %\nB;29 %;1 %\nC;99 %;0,5 %\n;;\n",
    "quoted decimal commas": 'model,fgsm,pixel\nMüller,"44,5",4\nB,29,1\nC,99,"0,5"',
    "title and footnote": "Table 1, 2019\n\n model , fgsm (%), pixel (%)\nMüller,44.5,4\nB,29,1\nC,99,.5\nA paper\n",
    "wide title": "Rates, from Guo, et al.\n" + CLEAN,
    "other columns": ",Accuracy,fgsm,pixel,R\nMüller,98,44.5,4,1\nB,97,29,1,0\nC,99,99,0.5,1\nMean,98,57,2,1\n",
    "pandas index": ",model,fgsm,pixel\n0,Müller,44.5,4\n1,B,29,1\n2,C,99,0.5\n",
    "transposed": "attack,Müller,B,C\nfgsm,44.5%,29%,99%\npixel,4%,1%,0.5%\n",
    "long": "Attack;Model;ASR (%)\nfgsm;Müller;44,5\npixel;Müller;4\nFGSM;B;29\npixel;B;1\nfgsm;C;99\npixel;C;0,5",
    "markdown": "| model | fgsm | pixel |\n|---|--:|--:|\n| Müller | 44.5 | 4 |\n| B | 29 | 1 |\n| C | 99 | 0.5 |\n",
}
ENCODINGS = {"excel": "utf-8-sig", "unicode text": "utf-16", "german": "cp1252"}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_files_result(form):
    Path("rates.csv").write_bytes(FORMS[form].encode(ENCODINGS.get(form, "utf-8")))
    result = aggregate("table=rates.csv")
    assert by_name(result, "success_rate") == RATES
    assert by_name(result, "R") == pytest.approx({"Müller": 0.155 / 0.7 + 1, "B": 0.005 / 0.035, "C": 1})
    assert "protocol.samples" in result["verdict"] and not Path("mlruns").exists()


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("", "no table"),
        ("a,0.1,0.2\nb,0.3,0.4\n", "no table"),
        ("model,fgsm,pixel\na,0.1,\nb,0.3,0.4\n", "line 2 has an empty cell"),
        ("model,fgsm,pixel\na,0.1,0.2\nb,0.3\n", "line 3 has an empty cell"),
        ("model,fgsm,pixel\na,0.1,n/a\nb,0.3,0.4\n", "'n/a'"),
        ("model,fgsm\na,n/a\nb,0.3\nc,0.4\n", "'n/a'"),
        ("model,fgsm\na,0,5\nb,0,3\n", "decimal commas"),
        ("model,fgsm\na,120\nb,3\n", "0% to 100%"),
        ("model,fgsm\na,-1\nb,3\n", "0% to 100%"),
        ("model,fgsm\na,44%\nb,0.3\n", "could mean 0.3% or 30%"),
        ("model,fgsm,pixel\na,44,0.2\nb,0.3,0.4\nb,1,2\n", "more than one rate"),
        ("model,attack,rate\na,fgsm,0.1\nb,pixel,0.2\n", "no rate for"),
        ("model,robust accuracy\na,50\nb,60\n", "accuracies cannot stand in"),
        ("model,attack,rate\na,fgsm,NaN\nb,fgsm,0.2\n", "'NaN'"),
        ("fgsm,pixel\n44,4\n29,1\n", "no column names the models"),
        ("PK\x03\x04\x00\x00", "Save it as CSV"),
    ],
)
def test_what_is_unclear_is_refused(content, phrase):
    Path("rates.csv").write_text(content)
    run("aggregate", "table=rates.csv").refused("rates.csv", phrase)


def test_a_sample_size_gives_intervals_and_the_csv_report_reads_back():
    Path("rates.csv").write_bytes(CLEAN.encode())
    result = aggregate("table=rates.csv", "protocol.samples=1000", "attacks=fgsm")
    assert "is real" in result["verdict"]
    run("aggregate", "table=rates.csv", "out=[back.csv,r.html,r.tex,r.md]").ok()
    assert by_name(aggregate("table=back.csv"), "success_rate") == RATES
    run("aggregate", "table=rates.csv", "out=rates.csv").refused("overwrite")
