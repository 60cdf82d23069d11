"""Tells, in each fix, whether `convert optimize` removes the finding."""

from convert.placement.session import Session
from convert.targets.rewritable import with_rewrite_advice


def add_rewrite_advice(session: Session) -> None:
    # The parts of an inlined operator carry the finding of the whole.
    wholes = {why: with_rewrite_advice(node, why) for node, why in session.inlined.items()}
    for findings in (session.fatal, session.left_by_migraphx, session.left_by_rocm, session.inlined):
        findings |= {
            node: wholes.get(why) or with_rewrite_advice(node, why) for node, why in findings.items()
        }
    session.hazards = [
        each._replace(finding=with_rewrite_advice(each.node, each.finding)) for each in session.hazards
    ]
