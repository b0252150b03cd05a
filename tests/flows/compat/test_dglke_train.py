"""`dglke_train`, with `dglke_eval`, `dglke_convert` and the programs for clusters."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from processes import with_scripts

RAW = "--dataset demo --data_path data/demo --format raw_udd_hrt"
RAW += " --data_files train.txt valid.txt test.txt"
SMALL = "--hidden_dim 16 --batch_size 200 --neg_sample_size 32 --lr 0.25"
FROZE = """dglke_train --model_name TransE_l2 --data_path ./data/360KG_V2/ --format udd_hrt
--dataset 360KG --data_files entities.dict relation.dict train.txt valid.txt test.txt
--save_path ./run/360KG --max_step 320000 --batch_size 1000 --batch_size_eval 16
--neg_sample_size 200 --log_interval 100 --hidden_dim 400 --gamma 19.9 --lr 0.1
--regularization_coef 1.00E-09 --test -adv --mix_cpu_gpu --num_proc 40 --num_thread 20 --rel_part
--force_sync_interval 1000 --gpu 0 1 2 3 4 5 6 7 --regularization_coef 1e-9
--neg_sample_size_eval 10000 --no_eval_filter"""
CRASHED = """dglke_train --model DistMult --dataset FB15k --batch_size 1024 --neg_sample_size 256
--hidden_dim 2000 --gamma 500.0 --lr 0.1 --max_step 100000 --batch_size_eval 16 --gpu 0 --valid
--test -adv"""


def figures(pattern, text):
    return [float(value) for value in re.findall(rf"(?m)^{pattern}: (\S+)$", text)]


def equivalent_commands(done):
    return re.findall(r"(?m)^  (kgeflow .*)", done.stderr)


def test_it_logs_saves_and_tests_as_dglke_does_and_as_the_equivalent_commands_do(shell):
    Path("ckpts/ComplEx_demo_3").mkdir(parents=True)
    flags = "--max_step 300 -log 100 --valid --eval_interval 150 --test -adv --neg_deg_sample"
    done = shell(f"dglke_train --model=ComplEx {RAW} {SMALL} {flags}")
    positive, negative, loss, penalty = (
        np.array(figures(rf"\[proc 0\]\[Train\]\(\d00/300\) average {key}", done.stdout))
        for key in ("pos_loss", "neg_loss", "loss", "regularization")
    )
    assert_allclose((positive + negative) / 2, loss)
    assert 0 < loss[2] < loss[0] < np.log(2)
    assert (penalty > 0).all()
    assert len(figures(r"\[0\]Valid average HITS@10", done.stdout)) == 2
    assert "Save model to ckpts/ComplEx_demo_4\n" in done.stdout
    [mrr] = figures(r"\[0\]Test average MRR", done.stdout)
    assert mrr > 0.1

    run = Path("ckpts/ComplEx_demo_4")
    tables = ["demo_ComplEx_entity.npy", "demo_ComplEx_relation.npy"]
    assert {f.name for f in run.iterdir()} == {
        "config.json",
        "entities.tsv",
        "relations.tsv",
        *tables,
    }
    config = json.loads((run / "config.json").read_text())
    assert (config["emb_size"], config["hidden_dim"], config["batch_size"]) == (16, 16, 224)
    head, _, tail = Path("data/demo/train.txt").read_text().split("\n")[0].split("\t")
    assert Path("data/demo/entities.tsv").read_text().startswith(f"0\t{head}\n1\t{tail}\n")

    train, evaluate = equivalent_commands(done)
    shell(train)
    assert_array_equal(np.load(run / "kgeflow/entity.npy"), np.load(run / tables[0]))
    assert json.loads(shell(f"{evaluate} --json").stdout)["mrr"] == mrr

    # DGL-KE would number these files anew, and use the γ and the width of its defaults.
    lines = Path("data/demo/train.txt").read_text().splitlines(keepends=True)
    Path("data/demo/train.txt").write_text("".join(reversed(lines)))
    again = shell(f"dglke_eval --model_path {run} {RAW} --num_proc 2")
    assert figures("Test average MRR", again.stdout) == [mrr]
    assert "has 16" in shell(f"dglke_eval --model_path {run} {RAW} --hidden_dim 8", 2).stderr

    sampled = f"dglke_eval --model_path {run} {RAW} --neg_sample_size_eval 50 --batch_size_eval 20"
    uniform, harder = (shell(sampled + more) for more in ("", " --neg_deg_sample_eval"))
    assert ["no purpose" in done.stderr for done in (uniform, harder)] == [True, False]
    [easy], [hard] = (figures(r"\[0\]Test average MRR", done.stdout) for done in (uniform, harder))
    assert (
        json.loads(shell(f"{equivalent_commands(harder)[1]} --json").stdout)["mrr"] == hard < easy
    )


def test_the_line_that_froze_dglke_runs(shell):
    assert "There is no GPU" in shell(FROZE, 2).stderr
    folder = "data/360KG_V2"
    files = "--data_path data/demo --data_files train.txt valid.txt test.txt"
    shell(f"dglke_convert {files} --output_path {folder}")
    for split in ("train", "valid", "test"):
        Path(folder, f"{split}_output.txt").rename(f"{folder}/{split}.txt")
    shutil.copy("data/demo/entities.tsv", f"{folder}/entities.dict")
    pairs = [line.split("\t") for line in Path("data/demo/relations.tsv").read_text().splitlines()]
    Path(folder, "relation.dict").write_text("".join(f"{name}\t{id}\n" for id, name in pairs))

    done = shell(FROZE.replace("--gpu 0 1 2 3 4 5 6 7", "") + " --max_step 100 --num_proc 3")
    assert "--mix_cpu_gpu has no purpose without --gpu" in done.stderr
    assert "--set train.steps=300 " in equivalent_commands(done)[0]
    assert len(figures(r"\[proc [012]\]\[Train\]\(100/100\) average loss", done.stdout)) == 3
    assert figures("Test average HITS@10 ", done.stdout)[0] > 0.1
    saved = Path("run/360KG/TransE_l2_360KG_0/relations.tsv")
    assert saved.read_text() == Path("data/demo/relations.tsv").read_text()


def test_the_line_that_crashed_dglke_at_exit_runs_as_the_installed_program(shell, monkeypatch):
    assert "There is no GPU" in shell(CRASHED, 2).stderr
    Path("graphs").mkdir()
    Path("data/demo").rename("graphs/fb15k")
    line = [*CRASHED.replace("--gpu 0", "").split(), "--max_step", "10"]
    environment = with_scripts() | {"KGEFLOW_DATA": "graphs"}
    out = subprocess.check_output(line, text=True, env=environment)
    assert 0 < figures(r"\[0\]Test average MRR", out)[0] <= 1
    assert np.load("ckpts/DistMult_FB15k_0/FB15k_DistMult_entity.npy").shape[1] == 2000
    assert Path("data/FB15k/entities.dict").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--model RotatE", "Give -de"),
        ("--model ComplEx --hidden_dim 15", "even"),
        ("-pw", "Hinge or Logistic"),
        ("--format raw_udd_hhr", "any order"),
        ("--data_files train.txt valid.txt", "There are 2"),
        ("--data_files train.txt --test", "needs test triples"),
        ("--delimiter ,", "train.txt:1: the delimiter ','"),
        ("--has_edge_importance", "train.txt:1: "),
        ("--format built_in --dataset Freebase", "Put the graph there"),
        ("--eval_percent 10", "0.1 for a tenth"),
        ("--dataset ../up", "plain name"),
        ("-g -1", "gamma"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_written(shell, flags, message):
    assert message in shell(f"dglke_train {RAW} {flags}", 2).stderr
    assert not Path("ckpts").exists()


def test_converting_keeps_the_lines_order_and_a_mapping_that_it_would_replace(shell):
    Path("data/g.csv").write_text("r|b|007\nq|NA|b \r\n\nr|b|007")
    Path("data/entities.tsv").write_text("0|earlier\n")
    formats = "--input_format raw_udd_rht --output_format udd_htr"
    shell(f"dglke_convert --data_files g.csv --delimiter '|' {formats}")
    assert Path("data/train_output.txt").read_text() == "0|1|0\n2|0|1\n0|1|0\n"
    assert Path("data/entities.tsv").read_text() == "0|b\n1|007\n2|NA\n"
    assert Path("data/entities.tsv.0.bak").read_text() == "0|earlier\n"


def test_the_lines_for_a_cluster_pass_every_setting_exactly(shell, workspace):
    Path("hosts.txt").write_text("10.0.0.1 30050 8\nnode-2 30050 8\n")
    flags = "--model RotatE -de -rc 1e-7 -adv -a 0.5 --max_step 10 --num_client_proc 4 --test"
    done = shell(f"dglke_dist_train --path . --ip_config hosts.txt --ssh_key k {RAW} {flags}")
    first, second, evaluate, export = re.findall(r"(?m)^[^#].*", done.stdout)
    assert first.startswith(
        "torchrun --nnodes 2 --node-rank 0 --nproc-per-node 4 --master-addr 10.0.0.1 "
        f"--master-port 30050 --no-python kgeflow train {workspace}/data/demo/kgeflow --out "
    )
    assert second == first.replace("--node-rank 0", "--node-rank 1")
    exact = ["regularizer.weight=1e-07", "train.steps=80", "model.dim=800", "temperature=0.5"]
    assert all(f"{setting} " in f"{first} " for setting in exact)
    assert "--ssh_key has no purpose" in done.stderr
    for line in (first.partition("--no-python ")[2] + " --set train.steps=2", evaluate, export):
        shell(line)
    assert Path("ckpts/RotatE_demo_0/demo_RotatE_entity.npy").exists()

    assert shell("dglke_partition --dataset demo -k 3").stdout.count("torchrun --nnodes 3") == 3
    elsewhere = shell(f"dglke_dist_train --path absent --ip_config hosts.txt {RAW} --delimiter '|'")
    assert (
        "valid.txt test.txt --dataset=demo '--delimiter=|' --format=raw_udd_hrt\n"
        in elsewhere.stdout
    )
    Path("hosts.txt").write_text("10.0.0.1 30050 8\n$(reboot) 1 1\n")
    assert "hosts.txt:2" in shell("dglke_dist_train --ip_config hosts.txt", 2).stderr
