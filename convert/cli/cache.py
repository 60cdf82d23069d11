import click

from convert.cli.output import Output, output_flags
from convert.errors import MissingRequirementError


@click.command("cache")
@click.option("--clear", is_flag=True, help="Remove every entry.")
@output_flags("as_json")
def command(clear: bool, out: Output) -> None:
    """Show where the cache is and how full, or clear it."""
    from convert.report.terminal import printable
    from convert.system.cache import open_cache
    from convert.system.units import format_bytes

    with out.exiting([""]):
        cache = open_cache()
        if clear and not cache.clear():
            raise MissingRequirementError(f"Cannot clear {cache.folder}.", "Check its permissions.")
        entries = cache.entries()
        size = sum(entry.size for entry in entries)
        out.print_json(
            {"folder": str(cache.folder), "entries": len(entries), "bytes": size, "limit_bytes": cache.limit}
        )
        if not out.as_json:
            used = f"{format_bytes(size)} of {format_bytes(cache.limit)}"
            click.echo(f"{printable(str(cache.folder))}: {len(entries):,} entries, {used}")
