"""Train one model that holds the papers' other systems, and measure each alone on a trial list.

python benchmarks/systems.py ../shared/speech MODEL_FOLDER [--system NAME]...

The model is trained only if the folder holds none. A system's time covers the whole of `score`, from decoding on.
"""

import argparse
import time
from pathlib import Path

import idiophone
from idiophone.formats.corpus import read_corpus
from idiophone.measures.intervals import intervals
from idiophone.model.recipe import recipe_from
from idiophone.report.experiment import interval_text

SYSTEMS = ("phone-single-stage", "phone-two-stage", "phone-hmm", "sequential-svm", "nearest-token")
# The systems keep their defaults. Few excerpts, all of them clean, keep the training short.
TRAINING = {"channels": [], "copies": 2, "most_calibration_speakers": 12}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--system", action="append")
    parser.add_argument("--trials", default="trials-long.txt")
    options = parser.parse_args()
    systems = options.system or SYSTEMS
    if not (options.model / "model.json").exists():
        recipe = recipe_from({"training": TRAINING}, systems=systems)
        idiophone.train(options.speech / "background.tsv", options.model, recipe=recipe)
        print(f"Trained in {time.process_time():.0f} CPU seconds\n")
    corpus = read_corpus(options.speech / "evaluation.tsv")
    speakers = {each.id: each.speaker for each in corpus}
    print("| System | EER % (95% interval) | CPU seconds to score |\n|---|---|---|")
    for name in systems:
        start = time.process_time()
        result = idiophone.score(corpus, options.speech / options.trials, model=options.model, system=name)
        seconds, trials = time.process_time() - start, result.trials
        enrolled = [speakers[trials.enrolment_ids[index]] for index in trials.enrolments]
        tested = [speakers[trials.test_ids[index]] for index in trials.tests]
        eer = intervals(result.scores, trials.targets, enrolled, tested)["eer"]
        print(f"| `{name}` | {interval_text(eer, 100)} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
