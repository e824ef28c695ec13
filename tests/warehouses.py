"""Running the command in this process, and reading its tables without Spark."""

import hashlib

from click.testing import CliRunner
from deltalake import DeltaTable

from coterie.cli import main


def invoke(job, *arguments, **options):
    flags = {f"--{name.strip('_').replace('_', '-')}": value for name, value in options.items()}
    pairs = [(flag, v) for flag, vs in flags.items() for v in (vs if type(vs) is list else [vs])]
    words = [flag if value is True else f"{flag}={value}" for flag, value in pairs]
    return CliRunner().invoke(main, [job, *arguments, *words], catch_exceptions=False)


def succeed(job, *arguments, **options):
    result = invoke(job, *arguments, **options)
    assert result.exit_code == 0, result.output
    return result.stdout


def fail(job, *arguments, **options):
    """The error, which must be one paragraph with no trace."""
    result = invoke(job, *arguments, **options)
    assert result.exit_code == 1, result.output
    message = result.stderr.split("Error: ", 1)[1].strip()
    assert "\n" not in message and "org.apache" not in message and "Traceback" not in message
    return message


def read(out, name):
    """A table's rows, sorted."""
    rows = DeltaTable(out / name).to_pyarrow_dataset().to_table().to_pandas()
    keys = [
        "sequence",
        "ego",
        "circle",
        "src",
        "dst",
        "user_id",
        "dimension",
        "method",
        "label",
        "metric",
    ]
    keys += ["member", "source", "feature"]
    return rows.sort_values([key for key in keys if key in rows] or list(rows), ignore_index=True)


def accuracy(out, truth, table="predictions"):
    """On the users who were not trained on."""
    rows = read(out, table).query("predicted and not in_training")
    return (rows.label == rows.user_id.map(truth)).mean()


def last_counts(out):
    return dict(read(out, "runs").counts.iloc[-1])


def fingerprint(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {file: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}


def write_rows(file, header, rows):
    file.write_text(
        "".join(f"{line}\n" for line in [header, *(",".join(map(str, r)) for r in rows)])
    )
    return file
