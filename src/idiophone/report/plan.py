"""What was done with a user's population, in sentences."""

from idiophone.formats.corpus import unstated
from idiophone.training.plan import Plan, paired_speakers
from idiophone.training.survey import ROLES


def describe_trials(plan: Plan) -> str:
    sessions, durations = plan.trial_sessions, plan.request.durations
    sides = " against ".join(
        f"{role}-like speech cut to {seconds:g} s" if (seconds := durations.of(role)) else f"{role}-like sessions uncut"
        for role in ROLES
    )
    return (
        f"The trials use {len({each.session.key for each in sessions})} sessions of {len(plan.speakers)} speakers, of "
        f"whom {len(paired_speakers(sessions))} have a same-speaker trial" + (f": {sides}." if plan.has_case else ".")
    )


def describe_fit(plan: Plan) -> list[str]:
    network = plan.request.adds_network
    if plan.refits_fusion:
        fitted = "the fusion" + (", the network's compensation," if network else "")
    else:
        fitted = "a scale" + (" for the model and one for the network" if network else "") + ", an offset"
    sentences = [f"Calibration fits {fitted} and the bounds."]
    if plan.cohort_sessions:
        sentences.append(f"{len(plan.cohort_speakers)} other speakers join the cohort.")
    if plan.simulates:
        sentences.append("It also learns from pieces of the sessions sent through simulated rooms, noise and lines.")
    elif not plan.has_case:
        sentences.append("It also learns from short pieces of the sessions, since no case is described.")
    if plan.bands == ("wide",):
        sentences.append("These recordings cover only the wide band, so the calibrated model refuses telephone speech.")
    elif plan.bands == ("narrow",):
        sentences.append("Only the telephone band is covered, so the calibrated model reduces all speech to that band.")
    elif plan.simulates and not paired_speakers(plan.trial_sessions, "narrow"):
        sentences.append("The telephone band is calibrated on simulated lines alone.")
    return sentences


def describe(plan: Plan) -> list[str]:
    assumed = unstated([row for each in plan.trial_sessions for row in each.session.recordings])
    return [describe_trials(plan), *assumed, *plan.left_out, *([] if plan.request.frozen else describe_fit(plan))]
