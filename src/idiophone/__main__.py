from idiophone.cli import main

main()
