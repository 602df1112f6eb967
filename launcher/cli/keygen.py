"""peerfuse keygen"""

from pathlib import Path
from typing import Annotated

import typer

from peerfuse.client.display.arguments import Json
from peerfuse.client.display.console import print_json, say


def keygen(
    file: Annotated[Path | None, typer.Argument(help="Where to write the secret key; secret.key by default.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="The same, as an option.")] = None,
    as_json: Json = False,
) -> None:
    """Make a key pair for an agent or an asker. Prints the line for the swarm file."""
    from peerfuse.agents.config.keys import KeyPair

    keys, path = KeyPair.generate(), output or file or Path("secret.key")
    keys.write(path)
    say(f"wrote {path}; it stays on this machine, and only the public key is shared")
    if as_json:
        print_json({"public_key": keys.public, "secret_key": str(path)})
    else:
        print(f'public_key = "{keys.public}"')
