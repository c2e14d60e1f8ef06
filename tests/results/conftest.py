import json

import pytest
from lab import invoke


class Desk:
    """A folder of results made elsewhere."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())

    def study(self, **methods):
        """Each seed's result, or just its success, where PATTERN finds it."""
        for method, results in methods.items():
            for seed, result in enumerate(results):
                content = {"success": result} if isinstance(result, int | float) else result
                self.write(f"runs/{method}/seed_{seed}/result.json", content)

    PATTERN = "runs/{method}/seed_{seed}/result.json"

    def __call__(self, command, *words, pattern=PATTERN, status=0):
        done = invoke(self.folder, [command, "--from", pattern, *words])
        assert status is None or done.exit_code == status, done.output
        return done

    def refuses(self, *words, **options):
        done = self(*words, status=2, **options)
        assert done.stderr.count("error:") == 1 and not done.stdout, done.output
        return done.stderr

    def groups(self, *words, **options):
        return json.loads(self("collect", "--format", "json", *words, **options).stdout)["groups"]

    def comparisons(self, *words, **options):
        return json.loads(self("compare", "--format", "json", *words, **options).stdout)["comparisons"]


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Desk(tmp_path)
