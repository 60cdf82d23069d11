"""`package`: a bundle that may be deployed, in the form that a serving system loads."""

from convert.deployment import mlflow_model, triton
from convert.deployment.request import Gate, PackageRequest
from convert.errors import BadInputError, is_disk_full
from convert.results.deployment import PackageResult

FORMATS = {"triton": triton.package, "mlflow": mlflow_model.package}


def package_bundle(request: PackageRequest, form: str, gate: Gate) -> PackageResult:
    if form not in FORMATS:
        raise BadInputError(f"Unknown format {form!r}.", f"Use {' or '.join(FORMATS)}.")
    notes = gate.admit(request.bundle)
    if request.output.resolve().is_relative_to(request.bundle.folder.resolve()):
        raise BadInputError(f"{request.output} would add to the bundle.", "Choose another folder with -o.")
    try:
        models, own = FORMATS[form](request)
    except OSError as error:
        if is_disk_full(error):
            raise
        cause = f"Cannot write to {request.output}: {error.strerror or error}."
        raise BadInputError(cause, "Choose another folder with -o.") from error
    return PackageResult(request.bundle.folder, form, request.output, models, [*notes, *own])
