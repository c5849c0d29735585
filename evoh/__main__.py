from evoh.cli.main import main

main()
