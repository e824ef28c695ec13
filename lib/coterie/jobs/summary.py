"""What a job prints when it is done."""

from rich.console import Console

from coterie.jobs.publishing import Run


def print_summary(run: Run) -> None:
    # Users' text must never be read as markup.
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    for exhibit in run.exhibits:
        console.print(exhibit, soft_wrap=False)
    counts = [f"{name.replace('_', ' ')} {n:,}" for name, n in run.journal.counts.items() if n]
    times = [f"{name} {seconds:.1f} s" for name, seconds in run.journal.seconds.items()]
    tables = [f"{name} (version {version})" for name, version in run.versions.items()]
    console.print(f"Published to {run.warehouse.root}: {', '.join(tables)}")
    console.print(f"Counts: {'; '.join(counts)}")
    console.print(f"Time: {'; '.join(times)}")
    for note in run.journal.notes:
        console.print(f"Note: {note}")
