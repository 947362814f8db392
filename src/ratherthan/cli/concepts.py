from ratherthan.cli.options import Commands


def register(commands: Commands) -> None:
    pass
