from convert.cli.main import main

main()
