from aicli_core.cli import main

main()
