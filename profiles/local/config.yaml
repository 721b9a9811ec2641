cores: all
rerun-incomplete: true
nolock: true
