from previse.cli.app import main

main()
