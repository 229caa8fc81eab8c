"""What the tests of Codex's files share."""

from batch.job.job import resolve


def resolved(**options):
    return resolve({"csv_path": "in.csv", "instruction": "Do it."} | options, "test")


def role(name="default", **options):
    return resolved(agent=name, **options).role(name)
