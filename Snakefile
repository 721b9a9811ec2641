# A config given with --configfile replaces the demo's, and is not merged into it.
if not workflow.overwrite_configfiles:

    configfile: "config/config.yaml"


include: "workflow/Snakefile"


rule default:
    default_target: True
    input:
        rules.gate_all.output,
    localrule: True
