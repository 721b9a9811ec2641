# These jobs do not fail: what goes wrong is data in the record that each writes last. A run's own
# files are not declared, since Snakemake would delete them. If a job is killed all the same, its
# one retry only records that.


rule fetch:
    """Download one environment here, since a compute node may have no network."""
    input:
        spec=jobs.spec("fetch"),
    output:
        jobs.path("{job}/fetch.json"),
    log:
        jobs.path("{job}/fetch.job.log"),
    wildcard_constraints:
        job=jobs.among("fetch"),
    retries: 1
    localrule: True
    resources:
        **jobs.resources("fetch"),
    params:
        python=jobs.python,
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} 2>{log:q}"


rule build:
    """Build one environment, which all audits share."""
    input:
        jobs.needs("build"),
        spec=jobs.spec("build"),
    output:
        jobs.path("{job}/build.json"),
    log:
        jobs.path("{job}/build.job.log"),
    wildcard_constraints:
        job=jobs.among("build"),
    retries: 1
    threads: jobs.cores("build")
    resources:
        **jobs.resources("build"),
    params:
        python=jobs.python,
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} 2>{log:q}"


rule run:
    """Run the user's command once, in a fresh folder."""
    input:
        jobs.needs("run"),
        spec=jobs.spec("run"),
    output:
        jobs.path("{job}/run.json"),
    log:
        jobs.path("{job}/run.job.log"),
    wildcard_constraints:
        job=jobs.among("run"),
    retries: 1
    threads: jobs.cores("run")
    resources:
        **jobs.resources("run"),
    params:
        python=jobs.python,
        launcher=lambda wildcards, resources: resources.get("launcher", ""),
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} {params.launcher:q} 2>{log:q}"


rule after:
    """Run the user's `after` in that folder."""
    input:
        jobs.needs("after"),
        spec=jobs.spec("after"),
    output:
        jobs.path("{job}/after.json"),
    log:
        jobs.path("{job}/after.job.log"),
    wildcard_constraints:
        job=jobs.among("after"),
    retries: 1
    threads: jobs.cores("after")
    resources:
        **jobs.resources("after"),
    params:
        python=jobs.python,
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} 2>{log:q}"


rule replay:
    """Run each round again, from the reference's checkpoint before it."""
    input:
        jobs.needs("replay"),
        spec=jobs.spec("replay"),
    output:
        jobs.path("{job}/replay.json"),
    log:
        jobs.path("{job}/replay.job.log"),
    wildcard_constraints:
        job=jobs.among("replay"),
    retries: 1
    threads: jobs.cores("replay")
    resources:
        **jobs.resources("replay"),
    params:
        python=jobs.python,
        launcher=lambda wildcards, resources: resources.get("launcher", ""),
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} {params.launcher:q} 2>{log:q}"


rule inspect:
    """Hold the runs of a case side by side, and decide which rules `auto` gives them."""
    input:
        jobs.needs("inspect"),
        spec=jobs.spec("inspect"),
    output:
        jobs.path("{job}.json"),
    log:
        jobs.path("{job}.log"),
    wildcard_constraints:
        job=jobs.among("inspect"),
    retries: 1
    threads: jobs.cores("inspect")
    resources:
        **jobs.resources("inspect"),
    params:
        python=jobs.python,
        launcher=lambda wildcards, resources: resources.get("launcher", ""),
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} {params.launcher:q} 2>{log:q}"


rule reduce:
    """Reduce one run of an ensemble to a few statistics for each variable."""
    input:
        jobs.needs("reduce"),
        spec=jobs.spec("reduce"),
    output:
        jobs.path("{job}.json"),
    log:
        jobs.path("{job}.log"),
    wildcard_constraints:
        job=jobs.among("reduce"),
    retries: 1
    threads: jobs.cores("reduce")
    resources:
        **jobs.resources("reduce"),
    params:
        python=jobs.python,
        launcher=lambda wildcards, resources: resources.get("launcher", ""),
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} {params.launcher:q} 2>{log:q}"


rule compare:
    """Compare two runs, round by round."""
    input:
        jobs.needs("compare"),
        spec=jobs.spec("compare"),
    output:
        jobs.path("{job}.json"),
    log:
        jobs.path("{job}.log"),
    wildcard_constraints:
        job=jobs.among("compare"),
    retries: 1
    threads: jobs.cores("compare")
    resources:
        **jobs.resources("compare"),
    params:
        python=jobs.python,
        launcher=lambda wildcards, resources: resources.get("launcher", ""),
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} {params.launcher:q} 2>{log:q}"


rule agree:
    """Sort the values of an axis into groups that agree."""
    input:
        jobs.needs("agree"),
        spec=jobs.spec("agree"),
    output:
        jobs.path("{job}.json"),
    log:
        jobs.path("{job}.log"),
    wildcard_constraints:
        job=jobs.among("agree"),
    retries: 1
    threads: jobs.cores("agree")
    resources:
        **jobs.resources("agree"),
    params:
        python=jobs.python,
        launcher=lambda wildcards, resources: resources.get("launcher", ""),
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} {params.launcher:q} 2>{log:q}"


rule diff:
    """Compare two things that exist, or that other rules make."""
    input:
        jobs.needs("diff"),
        spec=jobs.spec("diff"),
    output:
        jobs.path("{job}/diff.json"),
    log:
        jobs.path("{job}/diff.log"),
    wildcard_constraints:
        job=jobs.among("diff"),
    retries: 1
    threads: jobs.cores("diff")
    resources:
        **jobs.resources("diff"),
    params:
        python=jobs.python,
        launcher=lambda wildcards, resources: resources.get("launcher", ""),
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} {params.launcher:q} 2>{log:q}"


rule blame:
    """Run a pipeline's jobs alone on the reference's inputs, and find those at fault."""
    input:
        jobs.needs("blame"),
        spec=jobs.spec("blame"),
    output:
        jobs.path("{job}/blame.json"),
    log:
        jobs.path("{job}/blame.job.log"),
    wildcard_constraints:
        job=jobs.among("blame"),
    retries: 1
    threads: jobs.cores("blame")
    resources:
        **jobs.resources("blame"),
    params:
        python=jobs.python,
    shell:
        "{params.python:q} -P -m reprokit.audit do {input.spec:q} {resources.attempt} {threads} 2>{log:q}"


checkpoint compare_small:
    """On a cluster, make the small comparisons of one report here, and list those to submit."""
    input:
        jobs.compared(),
    output:
        jobs.path("{job}/.submitted.json"),
    log:
        jobs.path("{job}/.submitted.log"),
    wildcard_constraints:
        job=jobs.among("report"),
    retries: 1
    localrule: True
    resources:
        attempt=lambda wildcards, attempt: attempt,
    params:
        python=jobs.python,
        spec=jobs.spec_of_report(),
    shell:
        "{params.python:q} -P -m reprokit.audit compare_small {output:q} {params.spec:q} {resources.attempt} 2>{log:q}"
