from octlearn.cli import main

main()
