import subprocess

from conftest import GPUTAP


def test_it_passes():
    subprocess.run([GPUTAP, "doctor", "--self-test"], check=True, timeout=120)


def test_it_fails_when_one_record_is_withheld(tmp_path):
    config = tmp_path / "withhold.toml"
    config.write_text("[[stage]]\ntype = 'filter'\napplies_to = ['markers']\nexclude = 'ProfilerStart'")
    done = subprocess.run([GPUTAP, "doctor", "--self-test", "-c", config], capture_output=True, text=True, timeout=120)
    failures = [line.split() for line in done.stdout.splitlines() if line.startswith("FAILED")]
    assert done.returncode == 1 and failures == [["FAILED", "pause", "and", "resume", "1", "of", "2"]]
