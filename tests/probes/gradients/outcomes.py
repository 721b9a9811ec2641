"""What the tests of `check_grads` share."""

import reprokit


def outcome(*args, **options):
    try:
        return reprokit.check_grads(*args, **options)
    except reprokit.Mismatch as error:
        assert not error.result.passed  # noqa: PT017
        return error.result


def said(result):
    return " ".join(finding.message for finding in result.findings)
