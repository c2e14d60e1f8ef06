import re

import pytest
from lab import CHECKOUT

from hpcjobs.config.project import load_config
from hpcjobs.errors import InputError
from hpcjobs.records.formats import Received, save

CONFIG = """
site: fir
account: top
modules: [python]
env: {A: top, B: top}
container: {image: top.sif, python: /venv/bin/python}
sites:
  narval:
    account: narvals
    root: narval-runs
    modules: [other]
    env: {B: narval}
    container: {image: narval.sif}
    resources: {gpu: a100, qos: high}
    jobs: {plot: {resources: {time: 5h}}, train: {modules: [own]}}
  campus: {site: slurm, account: campus}
jobs:
  fit: {command: fit, resources: {gpu: "h100:4"}}
  plot: {command: plot, modules: [gnuplot]}
"""


def test_a_sites_keys_replace_those_at_the_top_and_leave_identities_alone(lab):
    lab.configure(CONFIG)
    here, narval = (lab("render", "fit", *words).stdout for words in ([], ["--site", "narval"]))
    for text in (
        "account=narvals",
        "a100:4",
        "qos=high",
        "load other",
        "A=top",
        "B=narval",
        "narval.sif",
        "narval-runs",
    ):
        assert text in narval and (text not in here or text == "A=top")
    assert "/venv/bin/python" in narval
    plot = lab("render", "plot", "--site", "narval").stdout
    assert "gpus" not in plot.partition("job()")[0] and "05:00:00" in plot and "load gnuplot" in plot
    assert "load own" in lab("render", "train", "--site", "narval").stdout
    assert len({re.search(r'"group": "([^"]+)"', script)[1] for script in (here, narval)}) == 1


@pytest.mark.parametrize(
    ("option", "local", "sent_to", "variable", "site", "account"),
    [
        (None, None, None, None, "fir", "top"),
        (None, None, None, "narval", "narval", "narvals"),
        (None, None, None, "nibi", "fir", "top"),
        (None, None, "nibi", "narval", "nibi", "top"),
        (None, None, "campus", None, "slurm", "campus"),
        (None, "narval", "campus", None, "narval", "narvals"),
        ("campus", "narval", None, None, "slurm", "campus"),
        ("local", None, None, "narval", "local", "narvals"),
        ("fir", None, None, "narval", "fir", "top"),
    ],
)
def test_which_entry_applies(lab, monkeypatch, option, local, sent_to, variable, site, account):
    lab.configure(CONFIG)
    lab.write("hpcjobs.local.yaml", f"site: {local or ''}")
    monkeypatch.setenv("CC_CLUSTER", variable or "")
    if sent_to:
        save(lab.folder / ".hpcjobs/transfers/received.json", Received(sent_to, "tree"))
    config = load_config(lab.folder, option)
    assert (config.site.name, config.account) == (site, account)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sites: {narval: {acount: x}}", 'Did you mean "account"'),
        ("sites: {narval: {jobs: {trian: {}}}}", 'Did you mean "train"'),
        ("sites: {narval: {jobs: {train: {params: {h: 1}}}}}", 'unknown key "params"'),
        ("sites: {narval: {resources: {gpu: 2}}}\njobs: {a: {command: a}}", "names a kind"),
        ("sites: {../x: {}}", "cannot be a name"),
        ("sites: [fir]", "key: value"),
        ("remotes: {fir: {host: 'a b'}}", "host is a name"),
        ("remotes: {fir: {dir: ''}}", "one line"),
    ],
)
def test_a_mistake_for_any_site_is_named_with_its_line(lab, text, message):
    lab.configure(text)
    with pytest.raises(InputError, match=rf"hpcjobs.yaml:1: .*{message}"):
        load_config(lab.folder)


def test_the_manuals_examples_are_taken_as_written(lab):
    for page, heading in (("sites.md", "## Several clusters"), ("remotes.md", "# Laptop")):
        text = (CHECKOUT / "docs" / page).read_text().partition(heading)[2]
        lab.write(
            "hpcjobs.yaml", "container: {image: a.sif}\n" + re.search(r"(?s)```yaml\n(.*?)```", text)[1]
        )
        assert load_config(lab.folder, "local").has_several_sites
