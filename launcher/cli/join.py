"""peerfuse join, and peerfuse leave"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from peerfuse.client.display.arguments import Json, SwarmPath, Target
from peerfuse.client.display.console import print_json, say
from peerfuse.errors import InputError

if TYPE_CHECKING:
    from peerfuse.experts.site import LoadedSite

ROTATING = "Pass the swarm file round. When all have reloaded it, run this again with --retire in place of --rotate."
JOINED = "Pass the swarm file on. Whoever joins last sends it back to all: start with that copy, by"
LEFT = "Pass the swarm file round, and reload. A site that has done so no longer deals with {name}."
RETIRED = "Reload or restart this member, and then pass the swarm file round."


def join(
    swarm: Annotated[Path, typer.Argument(metavar="SWARM", help="The swarm file. It is made if there is none.")],
    name: Annotated[str, typer.Option(help="What the others will know this member as.")],
    model: Annotated[str | None, typer.Option(help="A file, an MLflow folder, a URL or package.module:name.")] = None,
    train_data: Annotated[Path | None, typer.Option(help="The rows that the model was trained on.")] = None,
    holdout_data: Annotated[Path | None, typer.Option(help="Labelled rows that it never saw.")] = None,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="What the others dial. Without it, a site only dials out.")
    ] = None,
    asker: Annotated[bool, typer.Option("--asker", help="Join as an asker.")] = False,
    relay: Annotated[bool, typer.Option("--relay", help="Join as a relay, at --address.")] = False,
    target: Target = None,
    swarm_name: Annotated[str | None, typer.Option(help="The swarm's name, which its first member may set.")] = None,
    allow: Annotated[
        str | None, typer.Option(metavar="JOB,...", help="The site's jobs; with a model, predict,evaluate,calibrate.")
    ] = None,
    proxy: Annotated[str | None, typer.Option(metavar="URL", help="The proxy that the site dials through.")] = None,
    metrics: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where the site serves /metrics, /live and /ready.")
    ] = None,
    site: Annotated[
        Path | None, typer.Option(help="The site file; NAME.toml by default. Settings already in it are kept.")
    ] = None,
    key: Annotated[Path | None, typer.Option(help="The key file; NAME.key by default. Made if there is none.")] = None,
    rotate: Annotated[bool, typer.Option("--rotate", help="List a second key for a member that has joined.")] = False,
    retire: Annotated[bool, typer.Option("--retire", help="Switch to the second key, and drop the first.")] = False,
    as_json: Json = False,
) -> None:
    """Make a key and a site file, try the model, and add the public entry to the swarm file."""
    from peerfuse.agents.config.settings import check_name, split_address
    from peerfuse.launcher.deploy import join as joining
    from peerfuse.launcher.deploy import rotation

    jobs = None if allow is None else allow.replace(",", " ").split()
    files = {"train_data": train_data and str(train_data), "holdout_data": holdout_data and str(holdout_data)}
    settings = _given(model=model, **files, allow=jobs, proxy=proxy, metrics=metrics)
    if asker and relay:
        raise InputError("a member is an asker or a relay, not both; join twice, under two names")
    if rotate and retire:
        raise InputError("--rotate comes first, and --retire once all have the swarm file that it wrote")
    if rotate or retire:
        _refuse("when a key is changed", **settings, address=address, target=target, swarm_name=swarm_name, site=site)
    elif asker or relay:
        _refuse(f"for {'an asker' if asker else 'a relay'}", **settings, site=site, address=address if asker else None)
        if relay and not address:
            raise InputError("a relay needs --address, such as hub.example.org:443")
    try:
        check_name(name)
        if address is not None and split_address(address)[0] in ("*", "0.0.0.0", "::"):
            raise ValueError("--address is what the others dial, so it needs this machine's name or IP address")
    except ValueError as error:
        raise InputError(f"can't join as {name!r}{f' at {address!r}' if address else ''}: {error}") from None

    section: joining.Section = "askers" if asker else "relays" if relay else "agents"
    member = joining.Member(swarm, section, name, key or Path(f"{name}.key"), site or Path(f"{name}.toml"))
    if rotate or retire:
        joined = rotation.add_key(member) if rotate else rotation.retire_key(member)
    else:
        joined = joining.join(member, address, _given(target=target, name=swarm_name), settings)

    if joined.site:
        _say_trial(joined.site)
    say(f"{name} is in {swarm}, with the public key {joined.public_key}")
    if own := [str(path) for path in joined.written if path != swarm]:
        say(f"wrote {' and '.join(own)}, to be kept on this machine")
    for setting, before in joined.replaced.items():
        say(f"`{setting}` in {member.site} was {before}; the new one holds for every swarm that uses this site file")
    if joined.incomplete:
        say(f"the swarm can't start yet: {joined.incomplete}")
    start = None if rotate or retire else member.start
    say(ROTATING if rotate else RETIRED if retire else JOINED)
    if as_json:
        print_json({"public_key": joined.public_key, "written": list(map(str, joined.written)), "start": start})
    elif start:
        print(start)


def leave(swarm: SwarmPath, name: Annotated[str, typer.Option(help="The site, asker or relay that is to go.")]) -> None:
    """Take a member out of the swarm file. Its key, its site file and its ledger are left where they are."""
    from peerfuse.launcher.deploy import join as joining

    incomplete = joining.leave(swarm, name)
    say(f"{name} is no longer in {swarm}")
    if incomplete:
        say(f"warning: put this right first, or no member can load the file: {incomplete}")
    say(LEFT.format(name=name))


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _refuse(when: str, **options: object) -> None:
    if given := list(_given(**options)):
        raise InputError(f"--{given[0].replace('_', '-')} has no use {when}; leave it out")


def _say_trial(site: "LoadedSite") -> None:
    for text in site.warnings:
        say(f"warning: {text}")
    if site.expert.model is None:
        say("the site has no model, and lends its rows")
    elif site.error is not None and site.holdout:
        measure, error = ("Brier score", site.error) if site.expert.classes else ("RMSE", site.error**0.5)
        say(f"the model answers: its {measure} on the {len(site.holdout.rows):,} rows of the holdout is {error:.4g}")
    else:
        say("the model loads; with --holdout-data, the swarm would also know how large its errors are")
    say(f"the site allows {', '.join(sorted(site.allow)) or 'no job'}")
    if site.expert.model is None and not site.allow:
        say("to lend its rows, join again with --allow and the jobs that may use them: describe,distill,use_labels")
