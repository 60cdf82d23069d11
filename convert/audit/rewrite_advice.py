"""Tells, in each fix, whether `convert optimize` removes the finding."""

from dataclasses import replace

from convert.audit.result import Prediction
from convert.targets.rewritable import with_rewrite_advice


def advised(prediction: Prediction) -> Prediction:
    return replace(
        prediction,
        causes=tuple(
            replace(cause, fix=with_rewrite_advice(cause.op, cause.reason, cause.detail, cause.fix))
            for cause in prediction.causes
        ),
        warnings=tuple(
            replace(warning, fix=with_rewrite_advice(warning.op, warning.code, warning.detail, warning.fix))
            for warning in prediction.warnings
        ),
        nodes=tuple(
            replace(node, fix=with_rewrite_advice(node.op, node.reason, node.detail, node.fix))
            if node.fix
            else node
            for node in prediction.nodes
        ),
    )
