from reluc.cli import main

main()
