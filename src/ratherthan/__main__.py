from ratherthan.cli import main

main()
