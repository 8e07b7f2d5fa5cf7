from wattback.cli.app import main

main()
