import sys

import click

from convert.cli.output import json_option, print_json, report_error


@click.command("cache")
@click.option("--clear", is_flag=True, help="Remove every entry.")
@json_option
def cache_command(clear: bool, as_json: bool) -> None:
    """Show where the cache is and how full, or clear it."""
    from convert.errors import MissingRequirementError
    from convert.report.terminal import printable
    from convert.report.units import format_bytes
    from convert.system.cache import open_cache

    try:
        cache = open_cache()
        if clear and not cache.clear():
            raise MissingRequirementError(f"Cannot clear {cache.folder}.", "Check its permissions.")
        entries = cache.entries()
    except Exception as error:
        sys.exit(report_error(error, model="", as_json=as_json, verbose=False))
    size = sum(entry.size for entry in entries)
    if as_json:
        print_json(
            {"folder": str(cache.folder), "entries": len(entries), "bytes": size, "limit_bytes": cache.limit}
        )
    else:
        used = f"{format_bytes(size)} of {format_bytes(cache.limit)}"
        click.echo(f"{printable(str(cache.folder))}: {len(entries):,} entries, {used}")
