import json

import jsonschema
import pytest
import yaml
from lab import CHECKOUT

from hpcjobs.config import sweeps


def load(path):
    return yaml.safe_load(path.read_text())


def test_our_own_files_fit_and_a_slip_does_not(lab):
    config, sweep, site = (json.loads(lab("schema", kind).stdout) for kind in ("config", "sweep", "site"))
    for path in CHECKOUT.glob("examples/*/hpcjobs.yaml"):
        jsonschema.validate(load(path), config)
    jsonschema.validate({"jobs": load(CHECKOUT / "hpcjobs/config/jobs.yaml")}, config)
    jsonschema.validate(load(CHECKOUT / "sweeps/horizon.yaml"), sweep)
    for entry in load(CHECKOUT / "hpcjobs/config/sites.yaml").values():
        jsonschema.validate(entry, site)
    assert set(sweep["properties"]) == set(sweeps.SWEEP_KEYS)
    with pytest.raises(jsonschema.ValidationError, match="memory"):
        jsonschema.validate({"jobs": {"a": {"resources": {"memory": "1G"}}}}, config)
