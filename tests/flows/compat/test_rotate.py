"""`kgeflow rotate`, with the flags of the RotatE reference code."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from harness import command
from processes import Running

SMALL = "--data_path data/demo -d 8 -b 64 -n 16 -lr 0.05 -adv -r 1e-5 --set train.seed=1"
RUN_SH = "kgeflow rotate --do_train --do_valid --do_test --cuda -adv"
REPORTED = [
    """kgeflow rotate --do_train --cuda --do_valid --do_test --data_path data/FB15k --model RotatE
    -n 256 -b 1024 -d 1000 -g 24.0 -a 1.0 -adv -lr 0.0001 --max_steps 150000
    -save models/RotatE_FB15k_0 --test_batch_size 16 -de""",
    f"""{RUN_SH} --data_path data/FB15k --model ComplEx -b 1024 -n 256 -d 1000 -g 500.0 -a 1.0
    -lr 0.001 --max_steps 150000 --test_batch_size 16 -save models/ComplEx_FB15k_0
    -de -dr -r 0.000002""",
    f"""{RUN_SH} --data_path data/wn18 --model RotatE -b 512 -n 1024 -d 500 -g 12.0 -a 0.5
    -lr 0.0001 --max_steps 80000 --test_batch_size 8 -save models/RotatE_wn18_0 -de""",
]


def logged(title, text):
    stamp = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(?:,\d{3})? INFO     "
    found = re.findall(rf"(?m)^{stamp}{title} at step (\d+): (\d+\.\d{{6}})$", text)
    return {int(step): float(value) for step, value in found}


@pytest.mark.parametrize("line", REPORTED, ids=["ran out of memory", "ComplEx", "wn18"])
def test_the_lines_from_the_bug_report_run(shell, line):
    Path("data/demo").rename(re.search(r"data/\w+", line)[0])
    assert "There is no GPU" in shell(line, 2).stderr
    report = json.loads(shell(line.replace("--cuda", "") + " --max_steps 2 --json").stdout)
    log = Path(report["path"], "train.log").read_text()
    assert logged("Test MRR", log) == {1: pytest.approx(report["metrics"]["test"]["MRR"], abs=1e-6)}


def test_it_logs_and_saves_as_the_reference_does_and_resumes_exactly(shell):
    flags = f"--do_train --model pRotatE -g 5.3 {SMALL} --warm_up_steps 40 --log_steps 50"
    done = shell(
        f"kgeflow rotate {flags} --max_steps 150 --do_valid --valid_steps 100 --do_test -save whole"
    )
    log = Path("whole/train.log").read_text()
    keys = ("regularization", "positive_sample_loss", "negative_sample_loss", "loss")
    penalty, positive, negative, loss = (logged(f"Training average {key}", log) for key in keys)
    assert list(loss) == [0, 50, 100]
    assert loss[100] == pytest.approx((positive[100] + negative[100]) / 2 + penalty[100], abs=1e-5)
    assert list(logged("Valid HITS@3", log)) == [0, 100, 149]
    assert re.findall("learning_rate to (.*)", log) == [
        "0.005000 at step 40",
        "0.000500 at step 120",
    ]
    assert logged("Test MRR", log) == logged("Test MRR", done.stderr)
    assert {file.name for file in Path("whole").iterdir()} == {
        *("checkpoint", "config.json", "train.log", "entities.dict", "relations.dict"),
        *("entity_embedding.npy", "relation_embedding.npy"),
    }
    saved = torch.load("whole/checkpoint", weights_only=True)
    assert (saved["step"], saved["warm_up_steps"]) == (149, 360)
    assert saved["optimizer_state_dict"]["state"][2]["step"] == 30

    shell(f"kgeflow rotate {flags} --max_steps 70 -save halves")
    shell("kgeflow rotate --do_train -init halves --max_steps 150")
    assert_array_equal(
        np.load("halves/entity_embedding.npy"), np.load("whole/entity_embedding.npy")
    )

    shell("kgeflow rotate --do_test --evaluate_train -init halves")
    again = Path("halves/test.log").read_text()
    assert logged("Test MRR", again) == logged("Test MRR", log)
    assert logged("Train MRR", again)


def test_a_stopped_run_leaves_a_checkpoint_of_its_last_step(workspace):
    line = command("rotate", "--do_train", *SMALL.split(), "--max_steps", 10**7, "-save", "out")
    with Running(
        line, workspace / "log", lambda: "step 100:" in (workspace / "log").read_text()
    ) as run:
        run.process.terminate()
        assert run.finish() == 143
    assert torch.load("out/checkpoint", weights_only=True)["step"] >= 100
    assert "-init out" in run.output
    assert "--resume" not in run.output


def test_countries_is_judged_by_auc_pr(shell, graph):
    line = f"kgeflow rotate --do_train --do_test --countries {SMALL} -save out --model RotatE -de"
    done = shell(f"{line} --data_path {graph('countries-s1')} -g 0.1 --max_steps 600")
    assert logged("Test auc_pr", done.stderr)[599] > 0.5


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "nothing to do"),
        ("--do_train", "--data_path"),
        ("--do_test --data_path data/demo", "-init"),
        ("--do_train --data_path data/demo", "-save"),
        ("--do_train --data_path data/none -save out", "data/none/train.txt"),
        ("--do_train --data_path data/demo -save out --model RotatE", "Give -de"),
        ("--do_test -init data", "data/config.json"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_written(shell, flags, message):
    assert message in shell(f"kgeflow rotate {flags}", 2).stderr
    assert not Path("out").exists()
