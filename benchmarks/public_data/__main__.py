"""python -m benchmarks.public_data FOLDER [effects | ranking] [--cache FOLDER]"""

import argparse
from pathlib import Path

import numpy as np
from sklift.metrics import qini_auc_score

from benchmarks.public_data.ours import MODELS, engine_scores
from benchmarks.public_data.peers import PEERS, peer_scores
from benchmarks.public_data.tasks import FOLDS, TABLES, TASKS
from benchmarks.tables import print_header, print_row, print_table
from engine.evaluate.backtest import LogError, backtest_table
from engine.evaluate.interval import Interval
from engine.evaluate.scoring.ranking import Trial, qini_coefficient


def effects(arguments):
    print_header("Table", "Outcome", "Effects", "Engine", "Engine minus best single action")
    for file, spec in TABLES:
        try:
            results = backtest_table(arguments.folder / file, spec)
        except LogError as error:
            print_row(file, spec.outcome, f"Refused: {error}", "", "")
            continue
        found = "; ".join(f"{name} {Interval.read(entry)}" for name, entry in results["effects"].items())
        lead = results["engine_minus"][results["best_single_action"]]
        print_row(file, spec.outcome, found, *map(Interval.read, (results["policies"]["engine"], lead)))


def ranking(arguments):
    columns = [_ranking_column(task, arguments) for task in TASKS]
    rows = ([name, *(column[name] for column in columns)] for name in columns[0])
    print_table(["Qini coefficient", *(task.name for task in TASKS)], rows)


def _ranking_column(task, arguments):
    table, fold = task.load(arguments.folder)
    scores = engine_scores(task, table, fold)
    scores |= {name: peer_scores(name, task, table, fold, arguments.cache) for name in PEERS}
    _, treated, y = task.arrays(table)
    folds = [fold == number for number in range(FOLDS)]
    qini = {
        name: np.array([_qini(treated[held], y[held], score[held]) for held in folds])
        for name, score in scores.items()
    }
    lead = qini[MODELS[0]] - max((qini[name] for name in PEERS), key=np.mean)
    column = {name: f"{by_fold.mean():.3f}" for name, by_fold in qini.items()}
    error = lead.std(ddof=1) / np.sqrt(FOLDS)
    return column | {"Liftstream minus the best peer (standard error)": f"{lead.mean():+.3f} ({error:.3f})"}


def _qini(treated, y, score):
    """scikit-uplift's figure. Ours must equal it, but for the first few rows, where no control ranks yet."""
    theirs = qini_auc_score(y, score, treated.astype(int))
    np.testing.assert_allclose(qini_coefficient(Trial(treated, y, np.ones(len(y))), score), theirs, atol=1e-4)
    return theirs


if __name__ == "__main__":
    studies = {"effects": effects, "ranking": ranking}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, help="holds the files that tasks.py names")
    parser.add_argument("study", nargs="?", choices=studies)
    parser.add_argument("--cache", type=Path, help="keeps the peers' scores between runs")
    arguments = parser.parse_args()
    for study in [arguments.study] if arguments.study else studies:
        studies[study](arguments)
