"""peerfuse status"""

import contextlib
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from peerfuse.client.display.arguments import Json, Key, SwarmPath, Via
from peerfuse.client.display.console import print_json, printable, tree_lines
from peerfuse.errors import NoQuorum

WATCH_EVERY = 1.0


def status(
    swarm: SwarmPath,
    watch: Annotated[bool, typer.Option("--watch", help="Keep looking, and print each change.")] = False,
    wait: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="Give the swarm this long to be ready.")] = 0,
    via: Via = None,
    key: Key = None,
    as_json: Json = False,
) -> None:
    """Show who is up, and whether a prediction would succeed. Exits with 3 if not, or if --via can't be reached."""
    from peerfuse.connecting import connect

    shown, wait_until = None, time.monotonic() + wait
    with connect(swarm, key) as running, contextlib.suppress(KeyboardInterrupt):
        while True:
            try:
                view = running.status(via)
            except NoQuorum as error:
                view = {"asked": None, "up": [], "missing": error.missing, "has_quorum": False, "can_predict": False}
            if not _is_well(view) and time.monotonic() < wait_until:
                time.sleep(WATCH_EVERY)
                continue
            if (lasting := view | {"round_trips": None}) != shown:
                (print_json if as_json else _print_status)(view)
                shown = lasting
            if not watch:
                raise typer.Exit(0 if _is_well(view) else NoQuorum.exit_code)
            time.sleep(WATCH_EVERY)


def _is_well(view: dict[str, Any]) -> bool:
    """Where no site means to vote, as for an asker that only watches, a quorum is all that can be wished for."""
    if not view["has_quorum"] or view["unreachable"]:
        return False
    sites = view["sites"].values()
    return bool(view["can_predict"] or (sites and all(site["version"] and not site["offers_votes"] for site in sites)))


def _print_status(view: dict[str, Any]) -> None:
    lines = [f"{time.strftime('%H:%M:%S')}  no agent can be reached"]
    if view["asked"]:
        verdict = "there is a quorum" if view["has_quorum"] else f"NO QUORUM: it needs {view['quorum']}"
        count = f"{len(view['up'])} of {len(view['up']) + len(view['missing'])}"
        lines = [f"{time.strftime('%H:%M:%S')}  {count} agents are up, as {view['asked']} sees it; {verdict}"]
        lines += [
            "a prediction would succeed" if view["can_predict"] else f"A PREDICTION WOULD FAIL: {view['why_not']}"
        ]
        lines += tree_lines(view["root"], view["tree"])
        lines += [line for name, site in view["sites"].items() for line in _site_lines(name, site)]
        lines += [f"{name} can't be reached from here: {why}" for name, why in view["unreachable"].items()]
        lines += [f"{name} can't reach {other} directly: {why}" for name, other, why in view["links_down"]]
        lines += [f"the calibration is stale: {why}" for why in view["calibration_stale"]]
    lines += [f"{name} is missing: {why}" for name, why in view["missing"].items()]
    print("\n".join(map(printable, lines)), flush=True)


def _site_lines(name: str, site: dict[str, Any]) -> Iterator[str]:
    if site["version"]:
        model = f", model {site['fingerprint']}" if site["fingerprint"] else ""
        named = f" ({site['model_version']})" if site["model_version"] else ""
        yield f"{name} runs peerfuse {site['version']}{model}{named}"
    if site["no_vote"]:
        yield f"{name} would not vote: {site['no_vote']}"
    if site["reload_failed"]:
        yield f"{name}'s last reload failed, so its old model and settings stay; its log says why"
    for relay, why in site["relays_lost"].items():
        yield f"{name} has lost {relay}: {why}"
    for other in site["twins"]:
        yield f"{name} finds that two processes run as {other}; the later is used, and one should be stopped"
    if site["differs"]:
        yield f"{name} has another swarm file: {'; '.join(site['differs'])}"
    if left := site["privacy_left"]:
        budget = f"epsilon {left['epsilon']:.3g} left, at delta {left['delta']:g}"
        yield f"{name}'s privacy budget: {left['problem'] or budget}"
