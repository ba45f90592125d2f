from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import HarnessError
from harness.analysis.comparison import rank_table
from harness.analysis.rank.ranking import Rates
from harness.analysis.rates.success_rates import TypedRates, read_rates
from harness.report.data import ranking_csv, ranking_json
from tests.analysis.helpers import refused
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
    "other columns": ",Accuracy,fgsm,pixel,R\nMüller,98,44.5,4,1\nB,n/a,29,1,0\nC,96,99,0.5,1\nMean,98,57,2,1\n",
    "pandas index": ",model,fgsm,pixel\n0,Müller,44.5,4\n1,B,29,1\n2,C,99,0.5\n",
    "transposed": "attack,Müller,B,C\nfgsm,44.5%,29%,99%\npixel,4%,1%,0.5%\n",
    "long": "Attack;Model;ASR (%)\nfgsm;Müller;44,5\npixel;Müller;4\nFGSM;B;29\npixel;B;1\nfgsm;C;99\npixel;C;0,5",
    "lined up": '# From a paper\n"model"  , "fgsm" , pixel\n"Müller" , 44.5 , 4\n"B"  , 29 , 1\n# A,1,1\nC,99,0.5',
    "title of two lines": '"Table 1\nGuo et al., 2018",,\n' + CLEAN,
    "headed as success": "ASR,clean acc,fgsm,pixel\nMüller,9,44.5,4\nB,9,29,1\nC,9,99,0.5",
    "markdown": "| model | fgsm | pixel |\n|---|--:|--:|\n| Müller | 44.5 | 4 |\n| B | 29 | 1 |\n| C | 99 | 0.5 |\n",
}
ENCODINGS = {"excel": "utf-8-sig", "unicode text": "utf-16", "german": "cp1252"}


def ranked(path, samples=None):
    return ranking_json(rank_table(read_rates(Path(path)), samples))


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_files_result(form):
    Path("rates.csv").write_bytes(FORMS[form].encode(ENCODINGS.get(form, "utf-8")))
    result = ranked("rates.csv")
    assert by_name(result, "success_rate") == RATES
    assert by_name(result, "R") == pytest.approx({"Müller": 0.155 / 0.7 + 1, "B": 0.005 / 0.035, "C": 1})
    assert "protocol.samples" in result["next_steps"][0]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("", "it is empty"),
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
        ('model,fgsm\na,1\n"b,2\nc,3\n', "line 3 has a stray quote"),
        ('model,fgsm\n"a,1\nb",2\nc,3\n', "line 2 has a stray quote"),
        ("PK\x03\x04\x00\x00", "Save it as CSV"),
    ],
)
def test_what_is_unclear_is_refused(content, phrase):
    Path("rates.csv").write_text(content)
    with refused("rates.csv", phrase):
        ranked("rates.csv")


def test_a_sample_size_gives_intervals_and_the_csv_report_reads_back():
    Path("rates.csv").write_bytes(CLEAN.encode())
    result = aggregate("table=rates.csv", "protocol.samples=1000", "attacks=fgsm")
    assert "beyond noise" in result["verdict"] and not Path("mlruns").exists()
    run("aggregate", "table=rates.csv", "out=[back.csv,r.html,r.tex,r.md]").ok()
    assert by_name(aggregate("table=back.csv"), "success_rate") == RATES
    run("aggregate", "table=rates.csv", "out=rates.csv").refused("overwrite")


def success_rates(content, kind=None, name="rates.csv"):
    Path(name).write_text(content, encoding="utf-8")
    table = read_rates(Path(name), kind)
    return {attack.label: dict(zip(table.models, attack.success, strict=True)) for attack in table.attacks}


ACCURACIES = {
    "title": "Table 2: Robust accuracy (%)\nmodel,pgd\nweak,10\nstrong,60\n",
    "comment": "# top-1 under attack\nmodel,pgd\nweak,10\nstrong,60\n",
    "footnote": "model,pgd\nweak,10\nstrong,60\nHigher is better\n",
    "unit": "model,pgd (acc)\nweak,10\nstrong,60\n",
    "heading": "model,pgd_acc\nweak,10\nstrong,60\n",
    "corner": "attack (Genauigkeit),weak,strong\npgd,10,60\n",
    "long": "model,attack,accuracy\nweak,pgd,10\nstrong,pgd,60\n",
    "metric": "model,attack,metric,value\nweak,pgd,accuracy,10\nstrong,pgd,accuracy,60\n",
}
WITH_CLEAN = {
    "column": "model,Clean,pgd\nweak,100,10\nstrong,80,60\n",
    "plain heading": "model,Accuracy,pgd\nweak,100,10\nstrong,80,60\n",
    "row": "attack,weak,strong\nno attack,100,80\npgd,10,60\n",
    "long row": "model,attack,value\nweak,none,1\nstrong,none,.8\nweak,pgd,.1\nstrong,pgd,.6\n",
    "long column": "model,attack,accuracy,robust accuracy\nweak,pgd,100,10\nstrong,pgd,80,60\n",
}


@pytest.mark.parametrize("form", ACCURACIES | WITH_CLEAN)
def test_possible_accuracies_are_refused_and_converted_on_request(form):
    content = (ACCURACIES | WITH_CLEAN)[form]
    with pytest.raises(HarnessError, match=r"rates=accuracy.*rates=success"):
        success_rates(content)
    # Of 100 samples, the strong model gets 80 right, and the attack takes 20 of those.
    expected = {"weak": 0.9, "strong": 20 / 80 if form in WITH_CLEAN else 0.4}
    assert list(success_rates(content, "accuracy").values()) == [expected]


def test_the_key_confirms_success_rates_and_a_models_name_is_no_sign_of_accuracies():
    assert success_rates(WITH_CLEAN["column"], "success") == {"pgd": {"weak": 0.1, "strong": 0.6}}
    plain = "model,pgd\nbest-acc,10\nclean,60\n"
    assert success_rates(plain) == {"pgd": {"best-acc": 0.1, "clean": 0.6}}
    with pytest.raises(HarnessError, match="may hold accuracies"):
        success_rates(plain, name="robust_accuracy.csv")
    with pytest.raises(HarnessError, match="line 2 has 60 under pgd"):
        success_rates("model,clean,pgd\na,50,60\n", "accuracy")


def test_the_keys_reach_the_table_and_need_one():
    Path("rates.csv").write_text("model,clean,pgd\n弱い,100,10\n強い,80,60\n", encoding="shift_jis")
    result = aggregate("table=rates.csv", "rates=accuracy", "encoding=Shift-JIS")
    assert by_name(result, "rank") == {"強い": 1, "弱い": 2}
    run("aggregate", "table=rates.csv", "encoding=klingon").refused("encoding=klingon", "shift_jis")
    run("aggregate", "rates=accuracy").refused("table=")


def test_every_line_that_is_no_rate_is_named():
    Path("rates.csv").write_text("Title\nmodel,attack,rate\na,pgd,1\n# b,pgd,2\nc,pgd,3\nMean,pgd,2\nFootnote\n")
    notes = " ".join(ranked("rates.csv")["notes"])
    assert all(text in notes for text in ("Title", "line 4 (# b", "Mean", "Footnote"))


OUTSIDE_R = ("transfer", "strongest")
ODD_NAMES = ["=1+1", "'=1+1", "-a", "@b", "# 1", "mean", "2019", "acc", 'a, "b"; c', "'", "sep=x"]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(ODD_NAMES), min_size=2, max_size=5, unique=True), st.integers(0, 10**6))
def test_a_csv_report_reads_back_to_the_same_ranking(names, seed):
    random = np.random.default_rng(seed)
    attacks = [
        Rates(
            label,
            *random.integers(0, 4, (2, len(names))) / 7,
            None,
            label not in OUTSIDE_R,
            verdict_only=label == "strongest",
        )
        for label in ("pgd@8/255", *OUTSIDE_R, "+own", "standard")
    ]
    written = rank_table(TypedRates("store", names, attacks), None)
    Path("r.csv").write_bytes(ranking_csv(written).encode())
    assert rank_table(read_rates(Path("r.csv")), None).models == written.models


def test_failed_tries_that_are_read_back_establish_nothing():
    Path("r.csv").write_text("model,attack,success_rate,attack_failed_rate\na,pgd,0,1\nb,pgd,0.5,0\n")
    result = ranked("r.csv", 1000)
    assert by_name(result, "rank") == {"b": 1, "a": 2}
    assert by_name(result, "success_rate_interval")["a"] == {"pgd": [0, 1]}
    assert not result["differences"][0]["separated"] and "No clear winner" in result["verdict"]


def test_a_table_past_the_limits_is_refused_unless_narrowed():
    Path("rates.csv").write_text("model,fgsm,pgd\n" + "".join(f"m{row},{row % 100},5\n" for row in range(2000)))
    run("aggregate", "table=rates.csv").refused("2,000 models", "1,000 models")
    run("aggregate", "table=rates.csv", "models=m1???", "protocol.samples=100").refused("500,000 pairs")
    assert len(aggregate("table=rates.csv", "models=m?")["models"]) == 10


@pytest.mark.parametrize(
    "heading",
    [
        *("fgsm_std", "FGSM (SD)", "pgd stderr", "pgd ±", "pgd_ci95", "pgd lower", "PGD queries", "pgd time (ms)"),
        *("SD", "Std. Dev.", "ci_low", "95% CI", "loss", "Time (s)", "Avg. L2", "Avg. queries", "GFLOPs"),
    ],
)
@pytest.mark.parametrize("suffix", ["", "_mean", " ASR"])
def test_a_spread_or_a_cost_neither_enters_r_nor_makes_percentages_of_the_rates(heading, suffix):
    content = f"model,fgsm{suffix},{heading},pgd{suffix}\nA,0.4,1.2,0.5\nB,0.3,220,0.9\n"
    assert success_rates(content) == {f"fgsm{suffix}": {"A": 0.4, "B": 0.3}, f"pgd{suffix}": {"A": 0.5, "B": 0.9}}
    (note,) = ranked("rates.csv")["notes"]
    assert "Left out" in note and heading in note


def test_attacks_with_such_words_in_their_names_stay():
    names = ["PGD", "PGD L2", "PGD 20 steps", "PGD (CW loss)", "AA std", "Square", "Square 5000 queries", "L2"]
    assert list(success_rates(f"model,{','.join(names)}\nA{',5' * 8}\nB{',7' * 8}\n")) == names


def test_an_unfamiliar_column_is_named_and_cannot_set_the_scale_alone():
    with refused("under pgd are percentages if Watts holds rates"):
        success_rates("model,pgd,Watts\nA,0.4,30\nB,0.3,70\n")
    assert success_rates("model,pgd,Watts,fgsm\nA,0.4,30,5\nB,0.3,70,6\n")["pgd"] == {"A": 0.004, "B": 0.003}
    unfamiliar, scale, _saturated = ranked("rates.csv")["notes"]
    assert "attacks: Watts." in unfamiliar and scale.endswith("above 1: pgd.")


@pytest.mark.parametrize("heading", ["Normal", "Vanilla", "w/o attack", "Orig."])
def test_other_names_for_the_clean_accuracy(heading):
    content = f"model,{heading},pgd\nA,80,40\nB,100,75\n"
    with pytest.raises(HarnessError, match="may hold accuracies"):
        success_rates(content)
    assert success_rates(content, "accuracy") == {"pgd": {"A": 0.5, "B": 0.25}}


def test_error_rates_are_taken_only_on_request():
    content = "model,Clean error,PGD error\nA,5,30\nB,24,45\n"
    for kind in (None, "accuracy"):
        with pytest.raises(HarnessError, match="error rates"):
            success_rates(content, kind)
    assert success_rates(content, "success") == {"PGD error": {"A": 0.3, "B": 0.45}}
