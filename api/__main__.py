from peerfuse.launcher.cli import main

main()
