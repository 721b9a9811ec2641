rule report:
    """Write the result and the reports of one audit, diff or pipeline."""
    input:
        jobs.reported(checkpoints),
        spec=jobs.spec("report"),
    output:
        result=jobs.path("{job}/result.json"),
        junit=jobs.path("{job}/junit.xml"),
        page=report(
            jobs.path("{job}/report.html"), caption="../report/audit.rst", category="reprokit"
        ),
    log:
        jobs.path("{job}/report.log"),
    wildcard_constraints:
        job=jobs.among("report"),
    localrule: True
    params:
        python=jobs.python,
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} 1 1 2>{log:q}"


rule overview:
    """Write the page that leads to all the reports."""
    input:
        results=jobs.each("result.json"),
        pages=jobs.each("report.html") + jobs.each("junit.xml"),
    output:
        jobs.path("report.html"),
    log:
        jobs.path("overview.log"),
    localrule: True
    params:
        python=jobs.python,
    shell:
        "{params.python:q} -P -m reprokit.audit overview {output:q} {input.results:q} 2>{log:q}"


# The gates have no log, since what they print is the verdict that the user waits for.
rule gate:
    """Fail unless this audit, diff or pipeline passed, or this one case."""
    input:
        jobs.gated(),
    output:
        jobs.path("{job}/passed"),
    wildcard_constraints:
        job=jobs.among_gates(),
    localrule: True
    params:
        python=jobs.python,
    shell:
        "{params.python:q} -P -m reprokit.audit gate {output:q} {input:q}"


rule gate_all:
    """Once every report is written, fail unless everything passed."""
    input:
        rules.overview.output,
        results=jobs.each("result.json"),
    output:
        jobs.path("passed"),
    localrule: True
    params:
        python=jobs.python,
    shell:
        "{params.python:q} -P -m reprokit.audit gate {output:q} {input.results:q}"
