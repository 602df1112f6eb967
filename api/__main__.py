from peerfuse.launcher.cli.main import main

main()
