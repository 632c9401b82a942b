"""`perflat doctor`."""

import dataclasses

import click

from perflat.cli.options import format_option


@click.command()
@format_option
def command(output_format: str) -> None:
    """Check what this host lets perflat see, and print the command that lifts each limit.

    It changes nothing. Run it as the user, and in the container, that you will record in.
    """
    from perflat.record.doctor import Check, diagnose
    from perflat.record.hosts.runtimes import FILES, HERE
    from perflat.report.writing import output
    from perflat.text import printable

    diagnosis = diagnose()
    rows = [dataclasses.asdict(check) for check in diagnosis.checks]
    if output_format == "json":
        output.write_json({"backend": diagnosis.backend, "rows": rows})
        return
    if output_format == "csv":
        output.write_csv([field.name for field in dataclasses.fields(Check)], rows)
        return

    console = output.make_console()
    styles = {"ok": "green", "note": "cyan", "problem": "yellow"}
    for check in diagnosis.checks:
        label = f"{check.status:8}{check.name:15}"
        output.print_items(console, label, [check.finding], styles[check.status])
        if check.command:  # Never wrapped, so that it can be pasted.
            if check.where != HERE:
                click.echo(f"{'':8}{check.where.capitalize()}:")
            click.echo(f"{'':8}{'  ' if check.where in FILES else '$ '}{printable(check.command)}")
    console.line()
    output.print_text(console, f"perflat record will use the {diagnosis.backend} backend.")
