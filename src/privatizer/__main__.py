from privatizer.cli import main

main()
