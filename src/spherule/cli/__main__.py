from spherule.cli import main

main()
