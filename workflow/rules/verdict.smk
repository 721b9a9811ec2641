rule report:
    """Write the result and the reports of one audit or diff."""
    input:
        jobs.needs("report"),
        order=jobs.order("report"),
    output:
        result=RESULTS + "/{job}/result.json",
        junit=RESULTS + "/{job}/junit.xml",
        page=report(
            RESULTS + "/{job}/report.html", caption="../report/audit.rst", category="reprokit"
        ),
    log:
        RESULTS + "/{job}/report.log",
    wildcard_constraints:
        job=jobs.among("report"),
    localrule: True
    shell:
        "{PYTHON:q} -P -m reprokit.audit do {input.order:q} 1 2>{log:q}"


rule overview:
    """Write the page that leads to all the reports."""
    input:
        results=jobs.each("result.json"),
        pages=jobs.each("report.html") + jobs.each("junit.xml"),
    output:
        RESULTS + "/report.html",
    log:
        RESULTS + "/overview.log",
    localrule: True
    shell:
        "{PYTHON:q} -P -m reprokit.audit overview {output:q} {input.results:q} 2>{log:q}"


# The gates have no log, since what they print is the verdict that the user waits for.
rule gate:
    """Fail unless this audit or diff passed."""
    input:
        RESULTS + "/{job}/result.json",
    output:
        RESULTS + "/{job}/passed",
    wildcard_constraints:
        job=jobs.among("report"),
    localrule: True
    shell:
        "{PYTHON:q} -P -m reprokit.audit gate {output:q} {input:q}"


rule gate_all:
    """Once every report is written, fail unless everything passed."""
    input:
        rules.overview.output,
        results=jobs.each("result.json"),
    output:
        RESULTS + "/passed",
    localrule: True
    shell:
        "{PYTHON:q} -P -m reprokit.audit gate {output:q} {input.results:q}"
