from causalturn.cli.main import main

main()
