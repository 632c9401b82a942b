from perflat.cli import main

main()
